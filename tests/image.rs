//! The files that the Dockerfile hands to cargo must be enough to compile nodemend. This needs no image builder.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use regex::Regex;

/// The rules of a `.dockerignore`, in order. Each says whether the paths that it matches are sent to the builder.
struct Ignore(Vec<(Regex, bool)>);

impl Ignore {
    fn parse(text: &str) -> Self {
        let rule = |line: &str| {
            let pattern = line.trim_start_matches('!').trim_start_matches("./").trim_matches('/');
            assert!(!pattern.contains(['[', '\\']), "this test cannot read the pattern {line}");
            let pattern = regex::escape(pattern)
                .replace(r"\*\*/", "(.*/)?")
                .replace(r"\*\*", ".*")
                .replace(r"\*", "[^/]*")
                .replace(r"\?", "[^/]");
            // A pattern that matches a directory matches everything in it.
            (Regex::new(&format!("^{pattern}(/.*)?$")).unwrap(), line.starts_with('!'))
        };
        Self(text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')).map(rule).collect())
    }

    /// The last rule that matches decides.
    fn sends(&self, path: &Path) -> bool {
        let last = self.0.iter().rfind(|(pattern, _)| pattern.is_match(path.to_str().unwrap()));
        last.is_none_or(|(_, sent)| *sent)
    }
}

fn files(path: &Path) -> Vec<PathBuf> {
    if !path.is_dir() {
        return vec![path.into()];
    }
    fs::read_dir(path).unwrap().flat_map(|entry| files(&entry.unwrap().path())).collect()
}

/// The source and destination of each `COPY` that comes before the Dockerfile runs cargo.
fn copies(dockerfile: &str) -> Vec<(PathBuf, PathBuf)> {
    let lines = dockerfile.lines().filter(|line| !line.starts_with('#'));
    let mut copies = Vec::new();
    for line in lines.take_while(|line| !line.starts_with("RUN")) {
        let words: Vec<_> = line.split_whitespace().collect();
        let ["COPY", sources @ .., destination] = &words[..] else { continue };
        for source in sources {
            let is_plain = !source.starts_with("--") && !source.contains(['*', '?', '[']);
            assert!(is_plain && !destination.starts_with('/'), "this test cannot read `{line}`");
            let (source, mut target) = (PathBuf::from(source), PathBuf::from(destination));
            if source.is_file() && (destination.ends_with('/') || *destination == ".") {
                target.push(source.file_name().unwrap());
            }
            copies.push((source, target));
        }
    }
    copies
}

/// Fills `workdir` as the builder would.
fn copy_context(workdir: &Path) {
    let ignore = Ignore::parse(&fs::read_to_string(".dockerignore").unwrap());
    for (source, target) in copies(&fs::read_to_string("Dockerfile").unwrap()) {
        let mut sent = files(&source);
        sent.retain(|file| file.exists() && ignore.sends(file.strip_prefix(".").unwrap_or(file)));
        assert!(!sent.is_empty(), "the Dockerfile copies {}, which is missing or ignored", source.display());
        for file in sent {
            let mut copy = workdir.join(&target);
            copy.extend(file.strip_prefix(&source).unwrap());
            fs::create_dir_all(copy.parent().unwrap()).unwrap();
            fs::copy(file, copy).unwrap();
        }
    }
}

#[test]
fn the_files_that_reach_the_image_builder_compile() {
    // The path stays the same from run to run, so that cargo can reuse its work.
    let scratch = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let workdir = scratch.join("image");
    if workdir.exists() {
        fs::remove_dir_all(&workdir).unwrap();
    }
    copy_context(&workdir);

    let mut cargo = Command::new(env!("CARGO"));
    // Cargo sets these for a test. Some build scripts watch them, and would make the next build start over.
    for (name, _) in std::env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            cargo.env_remove(name);
        }
    }
    // Sharing the target directory with `make lint` saves checking the dependencies again.
    let checked = cargo
        .args(["check", "--locked", "--offline", "--quiet", "--package=nodemend", "--manifest-path"])
        .arg(workdir.join("Cargo.toml"))
        .env("CARGO_TARGET_DIR", scratch.parent().unwrap())
        .output()
        .unwrap();
    let errors = String::from_utf8_lossy(&checked.stderr);
    assert!(checked.status.success(), "the image would not build; see Dockerfile and .dockerignore:\n{errors}");
}

#[test]
fn the_last_matching_line_of_dockerignore_decides() {
    let ignore = Ignore::parse("# comment\n*\n!src\n**/*.css\n!fuzz/Cargo.toml\n");
    for (path, sent) in [
        ("src/main.rs", true),
        ("src/status/page.css", false),
        ("srcs/main.rs", false),
        ("fuzz/Cargo.toml", true),
        ("fuzz/src/lib.rs", false),
    ] {
        assert_eq!(ignore.sends(Path::new(path)), sent, "{path}");
    }
}
