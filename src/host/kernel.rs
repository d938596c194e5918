//! Sysctls and kernel modules.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::sys::utsname::uname;

use super::tool::Tool;

fn sysctl_path(name: &str) -> PathBuf {
    Path::new("/proc/sys").join(name.replace('.', "/"))
}

pub fn sysctl(name: &str) -> io::Result<String> {
    fs::read_to_string(sysctl_path(name))
}

pub fn set_sysctl(name: &str, value: &str) -> io::Result<()> {
    fs::File::options().write(true).truncate(true).open(sysctl_path(name))?.write_all(format!("{value}\n").as_bytes())
}

fn release() -> String {
    uname().map(|names| names.release().to_string_lossy().into_owned()).unwrap_or_default()
}

/// The kernel's major and minor number.
pub fn version() -> (u32, u32) {
    let release = release();
    let mut numbers = release.split(['.', '-']).map(|number| number.parse().unwrap_or(0));
    (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0))
}

/// Whether it is loaded or built in.
pub fn has_module(name: &str) -> bool {
    let built_in = || fs::read_to_string(format!("/lib/modules/{}/modules.builtin", release())).unwrap_or_default();
    Path::new("/sys/module").join(name).exists() || built_in().contains(&format!("/{name}.ko\n"))
}

pub fn load_module(name: &str) -> Result<()> {
    Tool::find("modprobe")?.run(&[&name]).map(drop).with_context(|| format!("load the kernel module {name}"))
}
