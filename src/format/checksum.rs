//! Checksums of downloads, as written in kube-env and in the files that projects publish beside a release.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use aws_lc_rs::digest;
use md5::{Digest, Md5};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Algorithm {
    Md5,
    Sha1,
    Sha256,
    Sha512,
}

impl Algorithm {
    const ALL: [Self; 4] = [Self::Md5, Self::Sha1, Self::Sha256, Self::Sha512];

    fn name(self) -> &'static str {
        match self {
            Self::Md5 => "md5",
            Self::Sha1 => "sha1",
            Self::Sha256 => "sha256",
            Self::Sha512 => "sha512",
        }
    }

    fn digits(self) -> usize {
        match self {
            Self::Md5 => 32,
            Self::Sha1 => 40,
            Self::Sha256 => 64,
            Self::Sha512 => 128,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checksum {
    algorithm: Algorithm,
    bytes: Vec<u8>,
}

impl Checksum {
    pub fn sha256(data: &[u8]) -> Self {
        Self { algorithm: Algorithm::Sha256, bytes: digest::digest(&digest::SHA256, data).as_ref().to_vec() }
    }

    /// Reads a published checksum file: a lone checksum, or `sha256sum` lines of which one names `file`.
    pub fn from_listing(listing: &str, file: &str) -> Result<Self> {
        let rows: Vec<Vec<&str>> = listing
            .lines()
            .map(|line| line.split_whitespace().collect::<Vec<_>>())
            .filter(|row| !row.is_empty())
            .collect();
        let names_file = |row: &&Vec<&str>| row.get(1).and_then(|name| name.rsplit(['/', '*']).next()) == Some(file);
        let row = if rows.len() == 1 { rows.first() } else { rows.iter().find(names_file) };
        row.with_context(|| format!("it has no line for {file}"))?[0].parse()
    }

    /// Starts a checksum of the same kind as this one.
    pub fn hasher(&self) -> Hasher {
        let sha = |algorithm| State::Sha(digest::Context::new(algorithm));
        let state = match self.algorithm {
            Algorithm::Md5 => State::Md5(Md5::new()),
            Algorithm::Sha1 => sha(&digest::SHA1_FOR_LEGACY_USE_ONLY),
            Algorithm::Sha256 => sha(&digest::SHA256),
            Algorithm::Sha512 => sha(&digest::SHA512),
        };
        Hasher { algorithm: self.algorithm, state }
    }
}

impl FromStr for Checksum {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        let (algorithm, digits) = match text.split_once(['=', ':']) {
            Some((name, digits)) => {
                let named = Algorithm::ALL.into_iter().find(|known| known.name().eq_ignore_ascii_case(name));
                (named.context("the prefix is none of md5=, sha1=, sha256= and sha512=")?, digits)
            }
            // MD5 is weak, so it has to be asked for by name.
            None => match Algorithm::ALL[1..].iter().find(|known| known.digits() == text.len()) {
                Some(&algorithm) => (algorithm, text),
                None => bail!("a hash has 40, 64 or 128 hex digits, or a prefix such as md5=; this has {}", text.len()),
            },
        };
        ensure!(digits.len() == algorithm.digits(), "{} takes {} hex digits", algorithm.name(), algorithm.digits());
        Ok(Self { algorithm, bytes: hex::decode(digits).ok().context("a hash holds only the digits 0-9 and a-f")? })
    }
}

impl fmt::Display for Checksum {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.algorithm.name(), hex::encode(&self.bytes))
    }
}

pub struct Hasher {
    algorithm: Algorithm,
    state: State,
}

enum State {
    Md5(Md5),
    Sha(digest::Context),
}

impl Hasher {
    pub fn update(&mut self, data: &[u8]) {
        match &mut self.state {
            State::Md5(state) => state.update(data),
            State::Sha(state) => state.update(data),
        }
    }

    pub fn finish(self) -> Checksum {
        let bytes = match self.state {
            State::Md5(state) => state.finalize().to_vec(),
            State::Sha(state) => state.finish().as_ref().to_vec(),
        };
        Checksum { algorithm: self.algorithm, bytes }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SHA1: &str = "a9993e364706816aba3e25717850c26c9cd0d89d";

    #[test]
    fn each_kind_matches_the_published_digest_of_abc() {
        for text in [
            "md5=900150983cd24fb0d6963f7d28e17f72",
            SHA1,
            " A9993E364706816ABA3E25717850C26C9CD0D89D\r\n",
            "SHA256:ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad",
            "ddaf35a193617abacc417349ae20413112e6fa4e89a97ea20a9eeee64b55d39a\
             2192992a274fc1a836ba3c23a3feebbd454d4423643ce80e2a9ac94fa54ca49f",
        ] {
            let expected: Checksum = text.parse().unwrap();
            let mut hasher = expected.hasher();
            hasher.update(b"a");
            hasher.update(b"bc");
            assert_eq!(hasher.finish(), expected, "{text}");
        }
    }

    #[test]
    fn a_malformed_hash_is_refused() {
        for text in ["", "900150983cd24fb0d6963f7d28e17f72", "crc=00", "sha256=00", &"g".repeat(40)] {
            assert!(text.parse::<Checksum>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_listing_gives_the_line_for_the_file() {
        let other = "0".repeat(40);
        for listing in [
            format!("{SHA1}\n"),
            format!("{SHA1}  renamed\r\n\r\n"),
            format!("-----BEGIN PGP SIGNED MESSAGE-----\n\n{other}  runc.arm64\n{SHA1} *runc.amd64\n"),
        ] {
            assert_eq!(Checksum::from_listing(&listing, "runc.amd64").unwrap(), SHA1.parse().unwrap());
        }
        assert!(Checksum::from_listing("", "runc.amd64").is_err());
    }
}
