// SPDX-License-Identifier: MIT OR Apache-2.0
/* Refuses UDP sockets, and sends every IPv4 connection to one port. */
#include <kernbed.h>
#include <linux/in.h>

__u16 real_port;
__u64 seen_cgroup;

SEC("cgroup/sock_create")
int refuse_udp(struct bpf_sock *socket)
{
	seen_cgroup = bpf_get_current_cgroup_id();
	return socket->protocol != IPPROTO_UDP;
}

SEC("cgroup/connect4")
int redirect(struct bpf_sock_addr *address)
{
	address->user_port = bpf_htons(real_port);
	return 1;
}

license(Dual MIT/GPL);
