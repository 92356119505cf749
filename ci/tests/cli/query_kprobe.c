/* A kselftest for the ioctl of ci/patches/query-kprobe.patch. */
#include <errno.h>
#include <linux/perf_event.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(void)
{
	struct perf_event_attr attr = { .size = sizeof(attr), .kprobe_func = (unsigned long)"__x64_sys_getppid" };
	struct perf_event_query_kprobe answer = { .size = 1 };
	FILE *type = fopen("/sys/bus/event_source/devices/kprobe/type", "r");
	int event;

	if (!type || fscanf(type, "%u", &attr.type) != 1)
		return 1;
	event = syscall(SYS_perf_event_open, &attr, 0, -1, -1, 0);
	if (ioctl(event, PERF_EVENT_IOC_QUERY_KPROBE, &answer) == 0 || errno != EINVAL)
		return 2;
	getppid();
	answer.size = sizeof(answer);
	return ioctl(event, PERF_EVENT_IOC_QUERY_KPROBE, &answer) != 0 || answer.nhit == 0;
}
