//! Network namespaces that have no name, and so cannot be left behind.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};

use nix::sched::{CloneFlags, setns, unshare};

use super::netlink;
use crate::guards::{ThisThread, restored};
use kernbed_agent::{During, Result};

const LOOPBACK: u32 = 1;

/// A new network namespace, whose loopback is up. It goes once this, and every socket and thread
/// in it, has gone.
#[derive(Debug)]
pub struct Netns(File);

/// While this lives, the calling thread is in another network namespace. The sockets that it makes
/// meanwhile stay there.
#[derive(Debug)]
#[must_use = "dropping this leaves the namespace"]
pub struct EnteredNetns {
    home: Netns,
    thread: ThisThread,
}

impl AsFd for Netns {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Netns {
    /// Makes one, and stays outside it.
    #[track_caller]
    pub fn new() -> Result<Self> {
        let _inside = Self::enter_new()?;
        Self::current()
    }

    /// Makes one, and moves the calling thread into it.
    #[track_caller]
    pub fn enter_new() -> Result<EnteredNetns> {
        let home = Self::current()?;
        unshare(CloneFlags::CLONE_NEWNET).during("making a network namespace")?;
        let inside = EnteredNetns { home, thread: ThisThread::default() };
        netlink::bring_up(LOOPBACK).during("bringing loopback up").map(|()| inside)
    }

    /// Moves the calling thread into it.
    #[track_caller]
    pub fn enter(&self) -> Result<EnteredNetns> {
        let home = Self::current()?;
        setns(self, CloneFlags::CLONE_NEWNET).during("entering a network namespace")?;
        Ok(EnteredNetns { home, thread: ThisThread::default() })
    }

    /// Runs `work` inside it.
    #[track_caller]
    pub fn run<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let _inside = self.enter()?;
        work()
    }

    #[track_caller]
    fn current() -> Result<Self> {
        File::open("/proc/thread-self/ns/net")
            .map(Self)
            .during("finding the network namespace (is CONFIG_NET_NS set?)")
    }
}

impl Drop for EnteredNetns {
    fn drop(&mut self) {
        restored(setns(&self.home, CloneFlags::CLONE_NEWNET), "leave a network namespace");
    }
}
