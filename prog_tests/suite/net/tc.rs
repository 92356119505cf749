//! A tc program can rewrite a packet, and drop it on its way in or out of a device.

use std::io::{Read, Write};
use std::os::fd::AsFd;

use kernbed::Sysctl;
use kernbed::libbpf_rs::{TC_EGRESS, TC_INGRESS, TcHookBuilder};
use kernbed::net::{TcpServer, UdpServer, Veth, packets};
use kernbed::prelude::*;
use progs::Packets;

#[selftest(requires(
    prog_type(SchedCls),
    module("veth"),
    module("sch_ingress"),
    module("cls_bpf"),
    config("IPV6")
))]
fn tc() -> Result<()> {
    let mut skel = load!(Packets)?;
    let (globals, programs) = (globals!(skel), &skel.progs);

    subtest("test_run", || {
        ASSERT_STREQ!(
            test_run(&programs.tc_exclaim, &packets::tcp_v4(80, b"hello."))?.packet[54..],
            "hello!"
        );
        ASSERT_ERRNO!(globals.result, libc::EFAULT, "a write past the end");
        Ok(())
    });

    for (name, direction) in [("egress", TC_EGRESS), ("ingress", TC_INGRESS)] {
        subtest(name, || {
            let (veth, _in_order) = (Veth::new()?, CpuPin::to(0)?);
            // With a range for each, no other packet of ours has the port that is blocked.
            let ports = |range| Sysctl::set("net.ipv4.ip_local_port_range", range);
            let open = veth
                .server
                .netns
                .run(|| ports("2000\t2999").and_then(|_range| TcpServer::on(veth.server.ipv6)))?;
            let blocked = veth
                .server
                .netns
                .run(|| ports("3000\t3999").and_then(|_range| UdpServer::on(veth.server.ipv6)))?;
            let (mut to_open, to_blocked) =
                veth.client.netns.run(|| Ok((open.connect()?, blocked.connect()?)))?;
            (globals.blocked_port, globals.dropped) = (blocked.address().port(), 0);
            let end = if direction == TC_EGRESS { &veth.client } else { &veth.server };
            let _inside = end.netns.enter()?;
            let mut hook = TcHookBuilder::new(programs.tc_filter.as_fd())
                .ifindex(end.ifindex)
                .handle(1)
                .priority(1)
                .hook(direction);
            hook.create()?.attach()?;
            ASSERT_ERRNO!(hook.attach(), libc::EEXIST, "the same handle twice");

            to_blocked.send(b"lost")?;
            to_open.write_all(b"passed")?;
            let mut received = [0; 6];
            open.accept()?.read_exact(&mut received)?;
            ASSERT_EQ!((&received, globals.dropped), (b"passed", 1));
            hook.detach()?;
            to_blocked.send(b"after")?;
            ASSERT_STREQ!(blocked.receive()?, "after");
            Ok(())
        });
    }
    Ok(())
}
