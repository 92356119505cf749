#include <kernbed.h>

SEC("socket")
__failure __msg("R0 !read_ok")
__naked void returns_nothing(void)
{
	asm volatile("exit");
}

SEC("socket")
__success __success_unpriv __retval(42)
int answers(void *ctx)
{
	return 42;
}

license(Dual MIT/GPL);
