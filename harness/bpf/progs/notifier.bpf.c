// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * The programs of one notifier. Each notifier loads its own, as the kernel takes every instance of a
 * program off a tracepoint when it takes one. Its group's maps stand in for the two here.
 */
#include <kernbed.h>

#define MAX_ARGS 6

struct notification {
	__u64 time;
	__u64 values[MAX_ARGS];
	/* Twice the notifier's number in its group, and one more for an exit. */
	__u32 sender;
	__u32 pid, tid, cpu;
};

/* Where in a tracepoint's record an argument lies. */
struct field {
	__u16 offset;
	__u8 size;
	__u8 is_signed;
};

ring_buffer(notifications, 4096);
bpf_map(dropped, ARRAY, __u32, __u64, 1);

const volatile __u32 number;
/* 0 for every process. */
const volatile __u32 only_pid;
const volatile bool capture;
const volatile struct field fields[MAX_ARGS];

/* One word switches both halves of a pair. */
volatile __u32 enabled;

/* Gives the skeleton the type. */
struct notification *unused;

static __always_inline struct notification *begin(bool is_exit)
{
	__u64 ids = bpf_get_current_pid_tgid();
	struct notification *note;

	if (!enabled || (only_pid && ids >> 32 != only_pid))
		return NULL;
	note = bpf_ringbuf_reserve(&notifications, sizeof(*note), 0);
	if (!note) {
		__u64 *count = map_lookup(&dropped, 0);

		if (count)
			__sync_fetch_and_add(count, 1);
		return NULL;
	}
	*note = (struct notification){
		.time = bpf_ktime_get_ns(),
		.sender = 2 * number + is_exit,
		.pid = ids >> 32,
		.tid = ids,
		.cpu = bpf_get_smp_processor_id(),
	};
	return note;
}

/* Each program returns 1, as 0 would keep the event from whoever else is tracing it. */

SEC("kprobe")
int on_entry(struct pt_regs *regs)
{
	struct notification *note = begin(false);

	if (!note)
		return 1;
	if (capture) {
		note->values[0] = PT_REGS_PARM1(regs);
		note->values[1] = PT_REGS_PARM2(regs);
		note->values[2] = PT_REGS_PARM3(regs);
		note->values[3] = PT_REGS_PARM4(regs);
		note->values[4] = PT_REGS_PARM5(regs);
		note->values[5] = PT_REGS_PARM6(regs);
	}
	bpf_ringbuf_submit(note, 0);
	return 1;
}

SEC("kretprobe")
int on_exit(struct pt_regs *regs)
{
	struct notification *note = begin(true);

	if (!note)
		return 1;
	if (capture)
		note->values[0] = PT_REGS_RC(regs);
	bpf_ringbuf_submit(note, 0);
	return 1;
}

SEC("tp")
int on_tracepoint(void *record)
{
	struct notification *note = begin(false);

	if (!note)
		return 1;
#pragma unroll
	for (int i = 0; i < MAX_ARGS; i++) {
		__u32 size = fields[i].size, spare = 64 - 8 * size;
		__u64 value = 0;

		if (size == 0 || size > sizeof(value))
			break;
		probe_read(&value, size, record + fields[i].offset);
		note->values[i] = fields[i].is_signed ? (__s64)(value << spare) >> spare : value;
	}
	bpf_ringbuf_submit(note, 0);
	return 1;
}

license(Dual MIT/GPL);
