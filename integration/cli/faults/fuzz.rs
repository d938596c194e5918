//! A short seeded run of each fuzz target, on mutations of its seeds.

#[path = "../../fuzz/targets.rs"]
mod targets;

use std::path::Path;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::support::Tree;

const CASES: u32 = 200;
const SYNTAX: &[&str] =
    &["\"", "'", "\\", "\n", "\r", "\0", "\t", ",", ": ", "#", "$", "%", "{{", "}}", "[", "é", "\u{feff}", "\u{85}"];

fn fuzz(name: &str, target: fn(&[u8])) {
    let seeds = Tree::read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("integration/fuzz/seeds").join(name));
    let seeds: Vec<_> = seeds.files().map(|(_, content)| content.to_vec()).collect();
    let insertion = prop_oneof![select(SYNTAX).prop_map(Vec::from), vec(any::<u8>(), 0..3)];
    let inputs = (select(seeds), vec((any::<Index>(), 0..4usize, insertion), 0..5));
    let config = Config { cases: CASES, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let result = TestRunner::new(config).run(&inputs, |(mut data, edits)| {
        for (place, cut, insertion) in edits {
            let start = place.index(data.len() + 1);
            data.splice(start..data.len().min(start + cut), insertion);
        }
        target(&data);
        Ok(())
    });
    result.unwrap();
}

macro_rules! tests {
    ($($name:ident),*) => {$(
        #[test]
        fn $name() {
            fuzz(stringify!($name), targets::$name);
        }
    )*};
}

tests!(credentials, kube_env, quoting, template, patch, listings);
