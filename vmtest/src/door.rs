//! Lets any process of the same user run further commands in a guest. It carries the bytes of each such *visitor*.
//!
//! The socket is in Linux's abstract namespace, which leaves no file behind. Anyone can connect to such a socket, so each
//! side checks the other's user.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;

use nix::sys::socket::{getsockopt, sockopt};
use nix::unistd::geteuid;

use crate::codec;
use crate::wire::{Bytes, ToGuest, Welcome};

/// So many messages wait for a visitor who does not read. The protocol's windows keep an honest guest below that.
const BACKLOG: usize = 1 << 14;

/// Where the guest's bytes for each visitor go.
#[derive(Clone, Default)]
pub struct Visitors(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    queues: HashMap<u32, SyncSender<Vec<u8>>>,
    newest: u32,
    has_gone: bool,
}

/// Dropping it turns visitors away.
pub struct Door {
    pub name: String,
    listener: Arc<UnixListener>,
    welcome: Arc<Mutex<Welcome>>,
}

/// The name of a guest's socket is this, and then the guest's own name.
pub fn prefix() -> String {
    format!("kernbed-guest-{}-", geteuid())
}

pub fn is_of_this_user(line: &UnixStream) -> bool {
    getsockopt(line, sockopt::PeerCredentials).is_ok_and(|peer| peer.uid() == geteuid().as_raw())
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Visitors {
    pub fn deliver(&self, id: u32, data: Vec<u8>) {
        let queues = &mut lock(&self.0).queues;
        if data.is_empty() || queues.get(&id).is_some_and(|queue| queue.try_send(data).is_err()) {
            queues.remove(&id);
        }
    }

    /// The guest has gone.
    pub fn dismiss(&self) {
        *lock(&self.0) = State { has_gone: true, ..State::default() };
    }

    fn serve(&self, mut line: UnixStream, welcome: &[u8], send: impl Fn(ToGuest)) -> io::Result<()> {
        line.write_all(welcome)?;
        // One who only lists the guests says nothing.
        let mut buffer = vec![0; 64 << 10];
        let len @ 1.. = line.read(&mut buffer)? else { return Ok(()) };
        let ((queue, queued), mut back) = (mpsc::sync_channel::<Vec<u8>>(BACKLOG), line.try_clone()?);
        thread::spawn(move || {
            let _ = queued.iter().try_for_each(|data| back.write_all(&data));
            back.shutdown(Shutdown::Both)
        });
        // The init counts on visits beginning in the order of their numbers.
        let mut state = lock(&self.0);
        if state.has_gone {
            return Ok(());
        }
        state.newest += 1;
        let id = state.newest;
        state.queues.insert(id, queue);
        send(ToGuest::Visit { id, data: Bytes(buffer[..len].to_vec()) });
        drop(state);
        while let Ok(len @ 1..) = line.read(&mut buffer) {
            send(ToGuest::Visit { id, data: Bytes(buffer[..len].to_vec()) });
        }
        send(ToGuest::Visit { id, data: Bytes::default() });
        self.deliver(id, Vec::new());
        Ok(())
    }
}

impl Door {
    /// `send` sends a message to the guest.
    pub fn open(
        welcome: Welcome,
        visitors: Visitors,
        send: impl Fn(ToGuest) + Clone + Send + 'static,
    ) -> io::Result<Self> {
        static COUNT: AtomicU32 = AtomicU32::new(1);
        let name = format!("{}.{}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed));
        let listener = Arc::new(UnixListener::bind_addr(&SocketAddr::from_abstract_name(prefix() + &name)?)?);
        let door = Self { name, listener: listener.clone(), welcome: Arc::new(welcome.into()) };
        let welcome = door.welcome.clone();
        thread::spawn(move || {
            for line in listener.incoming().map_while(Result::ok).filter(is_of_this_user) {
                let (mut frame, visitors, send) = (Vec::new(), visitors.clone(), send.clone());
                codec::encode(&*lock(&welcome), &mut frame);
                thread::spawn(move || visitors.serve(line, &frame, send));
            }
        });
        Ok(door)
    }

    pub fn set_activity(&self, activity: &str) {
        activity.clone_into(&mut lock(&self.welcome).activity);
    }
}

impl Drop for Door {
    fn drop(&mut self) {
        // That ends the wait of its thread.
        let _ = rustix::net::shutdown(&*self.listener, rustix::net::Shutdown::Both);
    }
}
