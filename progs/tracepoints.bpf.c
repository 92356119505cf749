// SPDX-License-Identifier: MIT OR Apache-2.0
/* The same tracepoint in its three forms. Each notes the child of a fork in its own way. */
#include <kernbed/types.h>

struct trace_event_raw_sched_process_fork {
	int child_pid;
} __kernel_type;

int classic_child, raw_child, btf_child, btf_parent;

SEC("tp/sched/sched_process_fork")
int classic(struct trace_event_raw_sched_process_fork *record)
{
	if (in_test())
		classic_child = record->child_pid;
	return 0;
}

SEC("raw_tp/sched_process_fork")
int BPF_PROG(raw, struct task_struct *parent, struct task_struct *child)
{
	if (in_test())
		raw_child = BPF_CORE_READ(child, tgid);
	return 0;
}

SEC("tp_btf/sched_process_fork")
int BPF_PROG(with_btf, struct task_struct *parent, struct task_struct *child)
{
	if (in_test()) {
		btf_child = child->tgid;
		btf_parent = child->real_parent->tgid;
	}
	return 0;
}

/* These two read further than the tracepoint reaches. */
SEC("tp")
int past_the_record(__u64 *record)
{
	return record[100];
}

SEC("raw_tp")
int past_the_arguments(__u64 *args)
{
	return args[2];
}

license(Dual MIT/GPL);
