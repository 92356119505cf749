// SPDX-License-Identifier: MIT OR Apache-2.0
/* Sends each number that the test gives getpgid through a ring buffer or a perf buffer. */
#include <kernbed.h>

struct record {
	__u32 number, cpu;
	char filler[112];
};
rust_type(struct record);

ring_buffer(ring, 4096);
bpf_map(perf, PERF_EVENT_ARRAY, int, int, 0);

__u32 refused, unread_bytes;
long result;

/* Discards the multiples of 100. */
SEC("tp/syscalls/sys_enter_getpgid")
int to_ring(struct syscall_enter_record *ctx)
{
	struct record *record;

	if (!in_test())
		return 0;
	record = bpf_ringbuf_reserve(&ring, sizeof(*record), 0);
	if (!record) {
		refused++;
		return 0;
	}
	record->number = ctx->args[0];
	if (record->number % 100 == 0)
		bpf_ringbuf_discard(record, 0);
	else
		bpf_ringbuf_submit(record, 0);
	unread_bytes = bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA);
	return 0;
}

SEC("tp/syscalls/sys_enter_getpgid")
int to_perf(struct syscall_enter_record *ctx)
{
	struct record record = { .number = ctx->args[0], .cpu = bpf_get_smp_processor_id() };

	if (in_test())
		result = perf_event_output(ctx, &perf, &record, sizeof(record));
	return 0;
}

license(Dual MIT/GPL);
