//! System tools that stay programs, such as `mkfs.ext4` and `iptables-restore`.

use std::env;
use std::ffi::OsStr;
use std::io::{Seek, Write};
use std::path::PathBuf;
use std::process::Output;

use anyhow::{Context, Result, ensure};
use nix::sys::memfd::{MFdFlags, memfd_create};

use super::command;

pub struct Tool {
    name: String,
    pub path: PathBuf,
}

impl Tool {
    /// Also looks in the `sbin` folders, which many a `PATH` lacks.
    pub fn find(name: &str) -> Result<Self> {
        let search = env::var_os("PATH").unwrap_or_default();
        let mut candidates =
            env::split_paths(&search).chain(["/usr/sbin".into(), "/sbin".into()]).map(|folder| folder.join(name));
        // An empty entry of `PATH` would stand for the current folder.
        let path = candidates.find(|path| path.is_absolute() && path.is_file());
        let path = path.with_context(|| format!("{name} is not installed; add it to the machine's image"))?;
        Ok(Self { name: name.to_owned(), path })
    }

    /// Runs it to its end, whatever its status.
    pub fn output(&self, arguments: &[&dyn AsRef<OsStr>], input: &str) -> Result<Output> {
        let run = || {
            // Unlike a pipe, a file holds the whole input even if the helper dies before the tool reads it.
            let mut stdin = std::fs::File::from(memfd_create("input", MFdFlags::MFD_CLOEXEC)?);
            stdin.write_all(input.as_bytes())?;
            stdin.rewind()?;
            command(&self.path).args(arguments).env("LC_ALL", "C").stdin(stdin).output()
        };
        run().with_context(|| format!("run {}", self.path.display()))
    }

    /// What it printed, or an error that quotes its complaint.
    pub fn run(&self, arguments: &[&dyn AsRef<OsStr>]) -> Result<String> {
        self.check(self.output(arguments, "")?)
    }

    pub fn check(&self, output: Output) -> Result<String> {
        let complaint = String::from_utf8_lossy(if output.stderr.is_empty() { &output.stdout } else { &output.stderr });
        let complaint = complaint.split_whitespace().collect::<Vec<_>>().join(" ");
        ensure!(output.status.success(), "{} failed ({}): {complaint}", self.name, output.status);
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }
}
