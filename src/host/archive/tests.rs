use std::fs;
use std::io::Write;
use std::os::unix::fs::MetadataExt;

use flate2::{Compression, write::GzEncoder};
use tempfile::TempDir;

use super::*;

/// An entry's kind, its path, and its content or its link's target.
pub type Item<'a> = (EntryType, &'a str, &'a [u8]);

pub fn file<'a>(path: &'a str, content: &'a (impl AsRef<[u8]> + ?Sized)) -> Item<'a> {
    (EntryType::Regular, path, content.as_ref())
}

fn link<'a>(path: &'a str, target: &'a str) -> Item<'a> {
    (EntryType::Symlink, path, target.as_bytes())
}

/// Writes names as given, which the tar builder would refuse for some.
fn tar(items: &[Item]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for &(kind, path, mut content) in items {
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
        if kind.is_symlink() || kind.is_hard_link() {
            header.set_link_name_literal(std::mem::take(&mut content)).unwrap();
        }
        header.set_entry_type(kind);
        header.set_mode(0o6666);
        header.set_size(content.len() as u64);
        header.set_cksum();
        builder.append(&header, content).unwrap();
    }
    builder.into_inner().unwrap()
}

pub fn tar_gz(items: &[Item]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(&tar(items)).unwrap();
    encoder.finish().unwrap()
}

/// Unpacks all but `skipped` into `in`, in a scratch folder.
fn unpacked(archive: &[u8], chroot: bool, limits: Limits) -> (TempDir, Result<(), Fault>) {
    let scratch = TempDir::new().unwrap();
    let folder = scratch.path().join("in");
    fs::create_dir(&folder).unwrap();
    let (sender, reader) = pipe();
    sender.try_send(Ok(archive.to_vec().into())).unwrap();
    drop(sender);
    let route = |path: &Path| {
        let to = Destination { folder: folder.clone(), path: path.into(), executable: false, chroot };
        Vec::from_iter((path != "skipped").then_some(to))
    };
    let outcome = unpack(reader, route, limits);
    (scratch, outcome)
}

#[test]
fn chosen_entries_are_unpacked_with_safe_modes() {
    let large = vec![7; 700_000];
    let items = [
        file("./a/b", &large),
        file("skipped", "x"),
        file("twice", "old"),
        file("twice", "new"),
        link("a/c", "../twice"),
        (EntryType::Link, "d", b"./twice"),
    ];
    for archive in [tar(&items), tar_gz(&items)] {
        let (scratch, outcome) = unpacked(&archive, false, Limits::default());
        outcome.unwrap();
        let path = |name| scratch.path().join("in").join(name);
        assert!(fs::read(path("a/b")).unwrap() == large && !path("skipped").exists());
        assert_eq!([fs::read(path("a/c")).unwrap(), fs::read(path("d")).unwrap()], [b"new"; 2]);
        assert_eq!(path("d").metadata().unwrap().mode() & 0o7777, 0o644);
    }
}

#[test]
fn no_entry_escapes_its_folder() {
    let outside = TempDir::new().unwrap();
    let absolute = format!("{}/x", outside.path().display());
    for (case, chroot, items) in [
        ("climbing path", false, vec![file("a/../../x", "x")]),
        ("absolute path", false, vec![file(&absolute, "x")]),
        ("absolute link", false, vec![link("a", &absolute)]),
        ("climbing link", false, vec![link("a/b", "../../x")]),
        ("chained links", false, vec![link("a", "."), link("b", "a/..")]),
        ("write through a link", true, vec![link("a", ".."), file("a/x", "x")]),
        ("link over a folder", true, vec![file("a/b", "x"), link("a", ".."), file("a/x", "x")]),
        ("hard link outside", true, vec![(EntryType::Link, "a", b"../x")]),
        ("hard link through a link", true, vec![link("a", ".."), (EntryType::Link, "b", b"a/x")]),
    ] {
        let (scratch, outcome) = unpacked(&tar(&items), chroot, Limits::default());
        assert!(matches!(outcome, Err(Fault::Archive(_))), "{case}: {outcome:?}");
        assert!(!scratch.path().join("x").exists() && !Path::new(&absolute).exists(), "{case}");
    }
}

#[test]
fn a_file_replaces_a_link_of_its_name_and_does_not_follow_it() {
    let (scratch, outcome) = unpacked(&tar(&[link("a", "../x"), file("a", "x")]), true, Limits::default());
    outcome.unwrap();
    assert!(scratch.path().join("in/a").is_file() && !scratch.path().join("x").exists());
}

#[test]
fn an_archive_that_is_damaged_or_past_a_limit_is_refused() {
    let limits = Limits { unpacked_bytes: 3 << 20, names: 4 };
    let (zeros, sound) = (vec![0; 2 << 20], tar_gz(&[file("a", "content")]));
    for (archive, cause) in [
        (tar_gz(&[file("skipped", &zeros), file("skipped", &zeros)]), "limit of 3.00 MiB"),
        (tar_gz(&[file("a/b/c", ""), file("d/e", "")]), "limit of 4 names"),
        (tar_gz(&[(EntryType::GNULongName, "name", &zeros), file("a", "")]), "limit of 1 MiB"),
        (sound[..sound.len() - 4].to_vec(), "refused"),
        (b"<html>Sign in</html>".to_vec(), "refused"),
        (Vec::new(), "refused"),
    ] {
        let message = unpacked(&archive, false, limits).1.unwrap_err().to_string();
        assert!(message.contains(cause), "{cause}: {message}");
    }
}

#[test]
fn moving_in_keeps_an_equal_file_and_either_merges_or_replaces_a_folder() {
    for folders in [Folders::Merge, Folders::Replace] {
        let archive = tar(&[file("same", "1"), file("other", "2"), file("tree/old", "")]);
        let (old, _) = unpacked(&archive, false, Limits::default());
        let archive = tar(&[file("same", "1"), file("other", "3"), file("tree/new", "")]);
        let (new, _) = unpacked(&archive, false, Limits::default());
        let (staging, place) = (new.path().join("in"), old.path().join("in"));
        let inode = || place.join("same").metadata().unwrap().ino();
        let before = inode();
        move_into(&staging, &place, folders).unwrap();
        assert_eq!((inode(), fs::read(place.join("other")).unwrap()), (before, b"3".to_vec()));
        assert!(place.join("tree/new").exists() && !staging.exists());
        assert_eq!(place.join("tree/old").exists(), folders == Folders::Merge);
    }
}
