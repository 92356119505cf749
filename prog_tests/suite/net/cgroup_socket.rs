//! A cgroup's socket programs rule over the processes in it, and over no others.

use std::net::{Ipv4Addr, TcpStream};
use std::os::fd::{AsFd, AsRawFd};

use kernbed::Cgroup;
use kernbed::net::{Netns, TcpServer, UdpServer};
use kernbed::prelude::*;
use progs::CgroupSocket;

const HERE: Ipv4Addr = Ipv4Addr::LOCALHOST;

#[selftest(requires(config("CGROUP_BPF")))]
fn cgroup_socket() -> Result<()> {
    let _alone = Netns::enter_new()?;
    let outsider = CuedChild::fork(|| UdpServer::on(HERE).map(drop))?;
    let (mut skel, cgroup) = (load!(CgroupSocket)?, Cgroup::join()?);
    let (globals, programs) = (globals!(skel), &skel.progs);

    subtest("create", || {
        let _link = programs.refuse_udp.attach_cgroup(cgroup.as_fd().as_raw_fd())?;
        ASSERT_ERRNO!(UdpServer::on(HERE), libc::EPERM);
        ASSERT_OK!(TcpServer::on(HERE));
        ASSERT_EQ!(globals.seen_cgroup, cgroup.id());
        ASSERT_OK!(outsider.run(), "a process outside the cgroup");
        ASSERT_ERRNO!(
            programs.refuse_udp.attach_cgroup(programs.redirect.as_fd().as_raw_fd()),
            libc::EBADF,
            "no cgroup"
        );
        Ok(())
    });
    subtest("connect", || {
        let server = TcpServer::on(HERE)?;
        ASSERT_ERRNO!(TcpStream::connect((HERE, 1)), libc::ECONNREFUSED, "without the program");
        globals.real_port = server.address().port();
        let _link = programs.redirect.attach_cgroup(cgroup.as_fd().as_raw_fd())?;
        let client = TcpStream::connect((HERE, 1))?;
        ASSERT_EQ!(client.peer_addr()?, server.address());
        ASSERT_EQ!(server.accept()?.peer_addr()?, client.local_addr()?);
        Ok(())
    });

    let path = cgroup.path().to_owned();
    drop(cgroup);
    ASSERT_FALSE!(path.exists(), "the cgroup, once it is dropped");
    Ok(())
}
