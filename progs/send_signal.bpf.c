// SPDX-License-Identifier: MIT OR Apache-2.0
/* Signals the test when it calls getpgid. */
#include <kernbed.h>

int signal_number;
bool to_thread;
long result;

syscall_enter(getpgid)
{
	if (in_test())
		result = to_thread ? bpf_send_signal_thread(signal_number) : bpf_send_signal(signal_number);
	return 0;
}

license(Dual MIT/GPL);
