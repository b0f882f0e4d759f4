//! The pure modules import only from those before them, so the planner cannot reach the network or the clock.

use std::path::Path;

const LAYERS: [&str; 5] = ["model", "api", "policy", "signals", "plan"];

fn source_of(folder: &Path) -> String {
    let mut source = String::new();
    for entry in std::fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.file_stem().unwrap() == "tests" {
            continue;
        }
        source += &if path.is_dir() { source_of(&path) } else { std::fs::read_to_string(path).unwrap() };
    }
    source
}

#[test]
fn each_layer_imports_only_from_itself_and_those_before_it() {
    for (index, layer) in LAYERS.iter().enumerate() {
        let source = source_of(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(layer));
        for after in source.split("crate::").skip(1) {
            let imported = after.split(|c: char| !c.is_alphanumeric()).next().unwrap();
            assert!(LAYERS[..=index].contains(&imported), "{layer} imports from {imported:?}");
        }
    }
}
