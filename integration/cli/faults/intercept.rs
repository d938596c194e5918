//! Stops the binary at each system call on a file beneath its root, and lets a test decide what becomes of the call.
//!
//! A seccomp filter hands the calls of all threads to one judge, so "the nth call" is well defined. It needs no
//! privilege and no tool, only Linux 5.5.

use std::fs::{self, File};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::mpsc;

use nix::errno::Errno;
use nix::libc::{self, c_long};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::support::Run;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Read,
    /// Takes space on the disk.
    Grow,
    Change,
    Rename,
    Sync,
}

#[derive(Clone, Debug)]
pub struct Call {
    pub kind: Kind,
    pub path: PathBuf,
}

#[derive(Clone, Copy)]
pub enum Verdict {
    Allow,
    Fail(Errno),
    Kill,
}

/// Which arguments name a call's file.
#[derive(Clone, Copy)]
enum Names {
    Handle,
    Path(usize),
    /// A folder's handle, and then a path.
    At(usize),
}

const CALLS: &[(c_long, Kind, Names)] = &[
    (libc::SYS_read, Kind::Read, Names::Handle),
    (libc::SYS_getdents64, Kind::Read, Names::Handle),
    (libc::SYS_fstat, Kind::Read, Names::Handle),
    (libc::SYS_open, Kind::Read, Names::Path(0)),
    (libc::SYS_openat, Kind::Read, Names::At(0)),
    (libc::SYS_statx, Kind::Read, Names::At(0)),
    (libc::SYS_newfstatat, Kind::Read, Names::At(0)),
    (libc::SYS_readlinkat, Kind::Read, Names::At(0)),
    (libc::SYS_write, Kind::Grow, Names::Handle),
    (libc::SYS_writev, Kind::Grow, Names::Handle),
    (libc::SYS_mkdir, Kind::Grow, Names::Path(0)),
    (libc::SYS_mkdirat, Kind::Grow, Names::At(0)),
    (libc::SYS_symlink, Kind::Grow, Names::Path(1)),
    (libc::SYS_symlinkat, Kind::Grow, Names::At(1)),
    (libc::SYS_linkat, Kind::Grow, Names::At(2)),
    (libc::SYS_ftruncate, Kind::Change, Names::Handle),
    (libc::SYS_fchmod, Kind::Change, Names::Handle),
    (libc::SYS_fchown, Kind::Change, Names::Handle),
    (libc::SYS_fchownat, Kind::Change, Names::At(0)),
    (libc::SYS_chmod, Kind::Change, Names::Path(0)),
    (libc::SYS_unlink, Kind::Change, Names::Path(0)),
    (libc::SYS_unlinkat, Kind::Change, Names::At(0)),
    (libc::SYS_rmdir, Kind::Change, Names::Path(0)),
    (libc::SYS_rename, Kind::Rename, Names::Path(0)),
    (libc::SYS_renameat, Kind::Rename, Names::At(0)),
    (libc::SYS_renameat2, Kind::Rename, Names::At(0)),
    (libc::SYS_fsync, Kind::Sync, Names::Handle),
    (libc::SYS_fdatasync, Kind::Sync, Names::Handle),
    (libc::SYS_syncfs, Kind::Sync, Names::Handle),
];

pub fn run(mut command: Command, root: &Path, mut judge: impl FnMut(&Call) -> Verdict) -> Run {
    let root = root.canonicalize().unwrap();
    let (sender, receiver) = mpsc::channel();
    // A filter binds the thread that installs it, and that thread's children.
    let runner = std::thread::spawn(move || {
        sender.send(install_filter()).unwrap();
        Run::of(&mut command)
    });
    let listener = receiver.recv().unwrap();
    while !runner.is_finished() {
        let Some(notice) = next_notice(&listener) else { continue };
        let call = describe(&notice).filter(|call| call.path.starts_with(&root));
        let (error, flags) = match call.map_or(Verdict::Allow, |call| judge(&call)) {
            Verdict::Allow => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Verdict::Fail(errno) => (-(errno as i32), 0),
            Verdict::Kill => {
                // The call is left unanswered, so it does not happen. Another thread's verdict may have come first.
                let _ = kill(Pid::from_raw(notice.pid as i32), Signal::SIGKILL);
                continue;
            }
        };
        let answer = libc::seccomp_notif_resp { id: notice.id, val: 0, error, flags };
        // SAFETY: the request takes this structure. It fails only if the caller has died meanwhile.
        unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &answer) };
    }
    runner.join().unwrap()
}

fn install_filter() -> OwnedFd {
    let step = |code: u32, k: u32, jt: usize| libc::sock_filter { code: code as u16, jt: jt as u8, jf: 0, k };
    let load_number = step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0);
    let tests = CALLS.iter().enumerate();
    let tests = tests.map(|(index, call)| step(libc::BPF_JMP | libc::BPF_JEQ, call.0 as u32, CALLS.len() - index));
    let ends = [libc::SECCOMP_RET_ALLOW, libc::SECCOMP_RET_USER_NOTIF].map(|action| step(libc::BPF_RET, action, 0));
    let mut steps: Vec<_> = std::iter::once(load_number).chain(tests).chain(ends).collect();
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    nix::sys::prctl::set_no_new_privs().unwrap();
    let (mode, flags) = (libc::SECCOMP_SET_MODE_FILTER, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER);
    // SAFETY: `program` outlives the call, which returns a new handle.
    unsafe {
        let handle = Errno::result(libc::syscall(libc::SYS_seccomp, mode, flags, &program));
        OwnedFd::from_raw_fd(handle.expect("install a seccomp filter") as i32)
    }
}

fn next_notice(listener: &OwnedFd) -> Option<libc::seccomp_notif> {
    let mut wanted = libc::pollfd { fd: listener.as_raw_fd(), events: libc::POLLIN, revents: 0 };
    // SAFETY: both structures are plain numbers, and the request wants its own zeroed.
    unsafe {
        let mut notice: libc::seccomp_notif = std::mem::zeroed();
        let is_waiting = libc::poll(&mut wanted, 1, 5) == 1 && wanted.revents & libc::POLLIN != 0;
        (is_waiting && libc::ioctl(wanted.fd, libc::SECCOMP_IOCTL_NOTIF_RECV, &mut notice) == 0).then_some(notice)
    }
}

fn describe(notice: &libc::seccomp_notif) -> Option<Call> {
    let (thread, arguments) = (format!("/proc/{}", notice.pid), notice.data.args);
    let &(number, kind, names) = CALLS.iter().find(|call| call.0 == c_long::from(notice.data.nr))?;
    let handle = |index: usize| fs::read_link(format!("{thread}/fd/{}", arguments[index] as i32)).unwrap_or_default();
    let text = |index: usize| {
        let mut bytes = [0; 512];
        File::open(format!("{thread}/mem")).ok()?.read_at(&mut bytes, arguments[index]).ok()?;
        Some(PathBuf::from(std::ffi::CStr::from_bytes_until_nul(&bytes).ok()?.to_str().ok()?))
    };
    let path = match names {
        Names::Handle => handle(0),
        Names::Path(index) => text(index)?,
        Names::At(index) => handle(index).join(text(index + 1)?),
    };
    let creates = |index: usize| arguments[index] & libc::O_CREAT as u64 != 0;
    let is_new = number == libc::SYS_openat && creates(2) || number == libc::SYS_open && creates(1);
    Some(Call { kind: if is_new { Kind::Grow } else { kind }, path })
}
