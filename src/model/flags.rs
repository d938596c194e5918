//! A command line, kept as data. Order is kept, and so are repeats: components differ in what those mean.

use std::fmt::Display;

use crate::format::flags::flags;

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

    /// Each value of a flag that takes one.
    pub fn values(&self, name: &str) -> impl Iterator<Item = &str> {
        flags(self).filter(move |(found, _)| found == name).map(|(_, value)| value)
    }

    pub fn has(&self, name: &str) -> bool {
        self.values(name).next().is_some()
    }
}

impl std::ops::Deref for Flags {
    type Target = [String];

    fn deref(&self) -> &[String] {
        &self.0
    }
}
