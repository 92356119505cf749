// SPDX-License-Identifier: MIT OR Apache-2.0
/* Keeps the test from asking about one process. */
#include <kernbed/types.h>

int hidden_pid, asked_about;

SEC("lsm/task_getpgid")
int BPF_PROG(hide, struct task_struct *task)
{
	if (!in_test())
		return 0;
	asked_about = task->tgid;
	return task->tgid == hidden_pid ? -EACCES : 0;
}

license(Dual MIT/GPL);
