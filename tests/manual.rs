//! The manual's commands and policies against the program.

use std::fs;

use clap::{CommandFactory, Parser};
use nodemend::cli::Cli;
use nodemend::policy::{Policy, Review};
use regex::Regex;
use serde_json::Value;
use testkit::process::{nodemend, stdout_of};

/// The commands that need no cluster and no server.
const STANDALONE: [&str; 3] = ["check-config", "simulate", "crds"];

/// Each page's name and text.
fn pages() -> Vec<(String, String)> {
    let docs = fs::read_dir("docs").unwrap().map(|entry| entry.unwrap().path().display().to_string());
    let names = docs.filter(|name| name.ends_with(".md")).chain(["README.md".into(), "CONTRIBUTING.md".into()]);
    names.map(|name| (name.clone(), fs::read_to_string(name).unwrap())).collect()
}

/// Each fenced block's page, language and text.
fn blocks() -> Vec<(String, String, String)> {
    let (fenced, mut all) = (Regex::new(r"(?ms)^ *```(\w*)\n(.*?)^ *```").unwrap(), Vec::new());
    for (page, text) in pages() {
        all.extend(fenced.captures_iter(&text).map(|found| (page.clone(), found[1].into(), found[2].into())));
    }
    all
}

#[test]
fn every_policy_in_the_manual_is_valid() {
    let chart: Value = serde_saphyr::from_str(&fs::read_to_string("charts/nodemend/values.yaml").unwrap()).unwrap();
    let mut checked = 0;
    for (page, _, text) in blocks().into_iter().filter(|(_, language, _)| language == "yaml") {
        let documents: Vec<Value> = serde_saphyr::from_multiple(&text).unwrap_or_else(|it| panic!("{page}: {it}"));
        let Value::Object(keys) = &documents[0] else { continue };
        let is_of_another_kind = ["apiVersion", "route", "groups"].iter().any(|key| keys.contains_key(*key));
        let is_a_scenario = keys.contains_key("version");
        let checking = if keys.contains_key("policy") {
            Review::of_values(text.as_bytes()).map(drop)
        } else if is_of_another_kind || is_a_scenario || keys.keys().all(|key| chart.get(key).is_some()) {
            continue;
        } else {
            Policy::parse(text.as_bytes()).map(drop)
        };
        assert_eq!(checking, Ok(()), "in {page}:\n{text}");
        checked += 1;
    }
    assert!(checked >= 10, "only {checked} policies were found");
}

#[tokio::test]
async fn every_command_in_a_block_is_understood_and_those_that_need_no_cluster_print_what_is_shown() {
    let command = Regex::new(r"(?m)^ *(\$ )?(?:nodemend|cargo run(?: -q| --release)? --) ([a-z][^#|>\n]*)").unwrap();
    let (mut parsed, mut ran) = (0, 0);
    for (page, _, text) in blocks() {
        let text = text.replace("\\\n", "");
        for found in command.captures_iter(&text) {
            let words = shlex::split(&found[2]).unwrap();
            let parsing = Cli::try_parse_from(["nodemend".to_owned()].iter().chain(&words));
            assert!(parsing.is_ok(), "{page}: {}: {}", &found[0], parsing.err().unwrap());
            parsed += 1;
            if !STANDALONE.contains(&words[0].as_str()) {
                continue;
            }
            let mut program = nodemend();
            program.args(&words);
            let printed = stdout_of(program, "").await;
            if found.get(1).is_some() {
                let shown = text[found.get_match().end()..].lines().take_while(|line| !line.starts_with("$ "));
                for line in shown.filter(|line| !line.contains('…')) {
                    assert!(printed.contains(line), "{page} shows `{line}`, which is not in:\n{printed}");
                }
            }
            ran += 1;
        }
    }
    assert!(parsed >= 10 && ran >= 2, "only {parsed} commands were found, and {ran} were run");
}

#[test]
fn every_command_and_flag_in_the_prose_exists() {
    let (named, flag) = (Regex::new(r"`nodemend ([a-z-]+)([^`]*)`").unwrap(), Regex::new(r"--([a-z-]+)").unwrap());
    let mut cli = Cli::command();
    cli.build();
    for (page, text) in pages() {
        for found in named.captures_iter(&text) {
            let command = cli.find_subcommand(&found[1]).unwrap_or_else(|| panic!("{page} names {}", &found[0]));
            for flag in flag.captures_iter(&found[2]) {
                assert!(
                    command.get_arguments().any(|it| it.get_long() == Some(&flag[1])),
                    "{page} names {}",
                    &found[0]
                );
            }
        }
    }
}
