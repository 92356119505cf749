//! Servers on a free port, and their clients. No call on them waits for longer than ten seconds.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use nix::errno::Errno;

use crate::sys;
use kernbed_agent::{During, Result};

const PATIENCE: Duration = Duration::from_secs(10);

#[track_caller]
fn await_traffic(socket: BorrowedFd, what: &str, address: SocketAddr) -> Result<()> {
    if sys::await_readable(socket, Some(Instant::now() + PATIENCE))? {
        return Ok(());
    }
    Err(Errno::ETIMEDOUT).during(format_args!("waiting {PATIENCE:?} for {what} on {address}"))
}

/// A listening TCP socket. Neither it nor its connections wait for longer than ten seconds.
#[derive(Debug)]
pub struct TcpServer {
    listener: TcpListener,
    address: SocketAddr,
}

impl AsFd for TcpServer {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.listener.as_fd()
    }
}

impl TcpServer {
    /// Listens on a free port of `ip`, in the calling thread's network namespace.
    #[track_caller]
    pub fn on(ip: impl Into<IpAddr>) -> Result<Self> {
        let ip = ip.into();
        let listener = TcpListener::bind((ip, 0)).during(format_args!("listening on {ip}"))?;
        Ok(Self { address: listener.local_addr()?, listener })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// A new client, connected to it from the calling thread's network namespace.
    #[track_caller]
    pub fn connect(&self) -> Result<TcpStream> {
        let stream = TcpStream::connect_timeout(&self.address, PATIENCE);
        stream.and_then(impatient).during(format_args!("connecting to {}", self.address))
    }

    /// The server's side of the next connection.
    #[track_caller]
    pub fn accept(&self) -> Result<TcpStream> {
        await_traffic(self.as_fd(), "a connection", self.address)?;
        self.listener.accept().and_then(|(stream, _)| impatient(stream)).during("accept")
    }
}

fn impatient(stream: TcpStream) -> std::io::Result<TcpStream> {
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.set_write_timeout(Some(PATIENCE))?;
    stream.set_nodelay(true).map(|()| stream)
}

/// A bound UDP socket. Neither it nor its clients wait for longer than ten seconds.
#[derive(Debug)]
pub struct UdpServer {
    socket: UdpSocket,
    address: SocketAddr,
}

impl AsFd for UdpServer {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl UdpServer {
    /// Binds a free port of `ip`, in the calling thread's network namespace.
    #[track_caller]
    pub fn on(ip: impl Into<IpAddr>) -> Result<Self> {
        let ip = ip.into();
        let socket = UdpSocket::bind((ip, 0)).during(format_args!("binding {ip}"))?;
        socket.set_read_timeout(Some(PATIENCE))?;
        Ok(Self { address: socket.local_addr()?, socket })
    }

    /// Where it is bound.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The socket itself, to answer from.
    pub fn socket(&self) -> &UdpSocket {
        &self.socket
    }

    /// A new client, connected to it from the calling thread's network namespace.
    #[track_caller]
    pub fn connect(&self) -> Result<UdpSocket> {
        let any: IpAddr =
            if self.address.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
        let client =
            UdpSocket::bind((any, 0)).and_then(|client| client.connect(self.address).map(|()| client));
        let client = client.during(format_args!("connecting to {}", self.address))?;
        client.set_read_timeout(Some(PATIENCE))?;
        Ok(client)
    }

    /// The next datagram.
    #[track_caller]
    pub fn receive(&self) -> Result<Vec<u8>> {
        await_traffic(self.as_fd(), "a datagram", self.address)?;
        let mut datagram = vec![0; 64 << 10];
        let len = self.socket.recv(&mut datagram).during("recv")?;
        Ok(datagram[..len].to_vec())
    }
}
