//! A command line, kept as data. Order is kept, and so are repeats: components differ in what those mean.

use std::fmt::Display;

#[derive(Clone, Debug, Default)]
pub struct Flags(Vec<String>);

impl Flags {
    pub fn new() -> Self {
        Self::default()
    }

    /// Arguments as a user wrote them.
    pub fn words(mut self, words: &[String]) -> Self {
        self.0.extend_from_slice(words);
        self
    }

    /// `--name`
    pub fn switch(mut self, name: &str) -> Self {
        self.0.push(format!("--{name}"));
        self
    }

    /// `--name=value`
    pub fn set(mut self, name: &str, value: impl Display) -> Self {
        self.0.push(format!("--{name}={value}"));
        self
    }

    pub fn set_if_some(self, name: &str, value: Option<impl Display>) -> Self {
        value.into_iter().fold(self, |flags, value| flags.set(name, value))
    }

    pub fn when(self, condition: bool, add: impl FnOnce(Self) -> Self) -> Self {
        if condition { add(self) } else { self }
    }

    /// Each value of a flag that takes one, whether written `--name=value` or `--name value`.
    pub fn values(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0.iter().enumerate().filter_map(move |(index, word)| {
            match word.strip_prefix("--")?.strip_prefix(name)? {
                "" => self.0.get(index + 1).map(String::as_str),
                rest => rest.strip_prefix('='),
            }
        })
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.iter().any(|word| word.strip_prefix("--").and_then(|flag| flag.split('=').next()) == Some(name))
    }
}

impl std::ops::Deref for Flags {
    type Target = [String];

    fn deref(&self) -> &[String] {
        &self.0
    }
}
