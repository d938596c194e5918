//! Block devices: finding them, reading what they hold, and the tools that change them.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{Seek, SeekFrom};
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::stat::{major, minor};

use super::tool::Tool;

const BY_ID: &str = "/dev/disk/by-id";

/// The links `PREFIX<number>` that udev made, which leaves out those of partitions.
pub fn numbered_links(prefix: &str) -> Vec<(u32, PathBuf)> {
    let number = |name: String| Some((name.strip_prefix(prefix)?.parse().ok()?, Path::new(BY_ID).join(name)));
    names_in(Path::new(BY_ID)).filter_map(number).filter(|(_, link)| link.exists()).collect()
}

/// Each NVMe disk with its model.
pub fn nvme_disks() -> Vec<(PathBuf, String)> {
    let disk = |name: String| {
        let model = fs::read_to_string(format!("/sys/block/{name}/device/model")).ok()?;
        Some((Path::new("/dev").join(name), model.trim().to_owned())).filter(|(device, _)| device.exists())
    };
    names_in(Path::new("/sys/block")).filter(|name| name.starts_with("nvme")).filter_map(disk).collect()
}

fn names_in(folder: &Path) -> impl Iterator<Item = String> + use<> {
    fs::read_dir(folder).into_iter().flatten().filter_map(|entry| entry.ok()?.file_name().into_string().ok())
}

/// Its `major:minor`.
pub fn number(device: &Path) -> Result<String> {
    let status = fs::metadata(device).with_context(|| format!("look at {}", device.display()))?;
    ensure!(status.file_type().is_block_device(), "{} is not a block device", device.display());
    Ok(format!("{}:{}", major(status.rdev()), minor(status.rdev())))
}

fn sysfs(device: &Path) -> Result<PathBuf> {
    Ok(Path::new("/sys/dev/block").join(number(device)?))
}

/// Whether it is mounted, part of an array, or being formatted or checked.
pub fn is_busy(device: &Path) -> bool {
    let exclusive = File::options().read(true).custom_flags(OFlag::O_EXCL.bits()).open(device);
    exclusive.is_err_and(|error| error.raw_os_error() == Some(Errno::EBUSY as i32))
}

pub fn has_partitions(device: &Path) -> Result<bool> {
    let folder = sysfs(device)?;
    Ok(names_in(&folder).any(|name| folder.join(name).join("partition").exists()))
}

/// The running RAID array that this disk is part of.
pub fn array_of(member: &Path) -> Result<Option<PathBuf>> {
    let runs = |name: &String| {
        let state = fs::read_to_string(format!("/sys/block/{name}/md/array_state"));
        state.is_ok_and(|state| !matches!(state.trim(), "inactive" | "clear"))
    };
    Ok(names_in(&sysfs(member)?.join("holders")).find(runs).map(|name| Path::new("/dev").join(name)))
}

/// What `blkid` finds on the device itself, such as `TYPE`, `UUID` and `PTTYPE`. None does not mean blank.
pub fn signatures(device: &Path) -> Result<BTreeMap<String, String>> {
    const NOTHING_FOUND: i32 = 2;
    let blkid = Tool::find("blkid")?;
    let output = blkid.output(&[&"-p", &"-o", &"export", &device], "")?;
    if output.status.code() == Some(NOTHING_FOUND) {
        return Ok(BTreeMap::new());
    }
    let tags = blkid.check(output).with_context(|| format!("probe {}", device.display()))?;
    Ok(tags.lines().filter_map(|line| line.split_once('=')).map(|(tag, value)| (tag.into(), value.into())).collect())
}

/// The first byte that is not zero, within the ranges that `samples` gives for the device's size.
pub fn first_data(device: &Path, samples: fn(u64) -> Vec<(u64, usize)>) -> Result<Option<u64>> {
    let read = || -> std::io::Result<_> {
        let mut file = File::open(device)?;
        let size = file.seek(SeekFrom::End(0))?;
        for (offset, length) in samples(size) {
            let mut bytes = vec![0; length];
            file.read_exact_at(&mut bytes, offset)?;
            if bytes != vec![0; length] {
                return Ok(bytes.iter().position(|byte| *byte != 0).map(|index| offset + index as u64));
            }
        }
        Ok(None)
    };
    read().with_context(|| format!("read {}", device.display()))
}

pub fn format(device: &Path) -> Result<()> {
    let formatted = Tool::find("mkfs.ext4")?.run(&[&"-q", &"-F", &device]);
    formatted.map(drop).with_context(|| format!("format {}", device.display()))
}

/// Makes the repairs of an ext file system that need no decision, and fails if others are needed.
pub fn repair(device: &Path) -> Result<()> {
    // Where e2fsck is missing, the kernel alone judges the file system.
    let Ok(e2fsck) = Tool::find("e2fsck") else { return Ok(()) };
    let output = e2fsck.output(&[&"-p", &device], "")?;
    match objection(output.status.code(), &String::from_utf8_lossy(&output.stderr)) {
        Some(objection) => e2fsck.check(output).map(drop).with_context(|| format!("{} {objection}", device.display())),
        None => Ok(()),
    }
}

/// Why a file system must not be mounted after e2fsck has ended with `code`, which is a bit mask.
fn objection(code: Option<i32>, complaint: &str) -> Option<&'static str> {
    const ERRORS_LEFT: i32 = 4;
    const CANCELLED: i32 = 32;
    const INTERRUPTED: &str = "was being checked when e2fsck was stopped; run again";
    match code {
        None => Some(INTERRUPTED),
        Some(code) if code & CANCELLED != 0 => Some(INTERRUPTED),
        // An e2fsck that is older than the file system has the same status as one that gives up on damage.
        Some(_) if complaint.contains("Get a newer version of e2fsck") => None,
        Some(code) if code & ERRORS_LEFT != 0 => Some("is damaged; take a snapshot, then run e2fsck on it"),
        // It is sound or repaired, or else it could not be checked at all and the kernel alone judges it.
        Some(_) => None,
    }
}

pub fn create_array(name: &str, members: &[PathBuf]) -> Result<()> {
    let count = format!("--raid-devices={}", members.len());
    mdadm(&[&"--create", &name, &"--run", &"--level=0", &count], members)
}

pub fn assemble_array(name: &str, members: &[PathBuf]) -> Result<()> {
    mdadm(&[&"--assemble", &name], members)
}

fn mdadm(arguments: &[&dyn AsRef<OsStr>], members: &[PathBuf]) -> Result<()> {
    let members = members.iter().map(|member| member as &dyn AsRef<OsStr>);
    Tool::find("mdadm")?.run(&arguments.iter().copied().chain(members).collect::<Vec<_>>()).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_damage_nor_half_a_repair_is_mounted() {
        for (code, complaint, expected) in [
            (Some(0), "", None),
            (Some(1), "", None),
            (Some(12), "e2fsck: Get a newer version of e2fsck!", None),
            (Some(4), "", Some("is damaged")),
            (Some(12), "e2fsck: aborted", Some("is damaged")),
            (Some(8), "e2fsck: Input/output error", None),
            (Some(32), "", Some("was being checked")),
            (Some(36), "", Some("was being checked")),
            (None, "", Some("was being checked")),
        ] {
            let start = objection(code, complaint).map(|text| &text[..expected.map_or(0, str::len)]);
            assert_eq!(start, expected, "{code:?}");
        }
    }
}
