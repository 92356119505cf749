#include <kernbed.h>

int calls;

syscall_enter(getpgid)
{
	if (in_test())
		calls++;
	return 0;
}

license(Dual MIT/GPL);
