// SPDX-License-Identifier: MIT OR Apache-2.0
/* Notes the arguments and results of functions and of USDT probes. */
#include <kernbed.h>
#include <bpf/usdt.bpf.h>

int calls;
long argument, result;
char text[16];
long usdt_count, usdt_args[2], usdt_cookie, usdt_beyond;

SEC("uprobe")
int BPF_UPROBE(on_call, long first)
{
	calls++;
	argument = first;
	return 0;
}

SEC("uretprobe")
int BPF_URETPROBE(on_return, int returned)
{
	result = returned;
	return 0;
}

SEC("usdt")
int BPF_USDT(on_usdt, long first, long second, const char *third)
{
	long unused;

	calls++;
	usdt_count = bpf_usdt_arg_cnt(ctx);
	usdt_args[0] = first;
	usdt_args[1] = second;
	probe_read_user_str(text, sizeof(text), third);
	usdt_cookie = bpf_usdt_cookie(ctx);
	usdt_beyond = bpf_usdt_arg(ctx, 3, &unused);
	return 0;
}

license(Dual MIT/GPL);
