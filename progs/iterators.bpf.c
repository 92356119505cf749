// SPDX-License-Identifier: MIT OR Apache-2.0
/* Prints the test's children, and the elements of a map. */
#include <kernbed/types.h>

bpf_map(squares, ARRAY, __u32, __u64, 4);
bpf_map(narrow, ARRAY, __u32, __u32, 1);

SEC("iter/task")
int children(struct bpf_iter__task *ctx)
{
	struct task_struct *task = ctx->task;

	if (task && task->real_parent->tgid == current_pid())
		BPF_SEQ_PRINTF(ctx->meta->seq, "%d %s\n", task->tgid, task->comm);
	return 0;
}

SEC("iter/bpf_map_elem")
int elements(struct bpf_iter__bpf_map_elem *ctx)
{
	__u32 *key = ctx->key;
	__u64 *value = ctx->value;

	if (key && value)
		BPF_SEQ_PRINTF(ctx->meta->seq, "%u=%llu ", *key, *value);
	else
		BPF_SEQ_PRINTF(ctx->meta->seq, "end");
	return 0;
}

license(Dual MIT/GPL);
