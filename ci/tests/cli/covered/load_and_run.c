// Loads each program of some objects by itself, runs it, and unloads it. A program that is called p_0a0b_ff gets two
// packets, which start with those bytes. One whose name starts with "beside" is loaded with each of the others.

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>

static int status;

static void run(const struct bpf_program *program)
{
	char *name = strdup(bpf_program__name(program));

	strtok(name, "_");
	for (char *word; (word = strtok(NULL, "_"));) {
		unsigned char packet[64] = {};
		LIBBPF_OPTS(bpf_test_run_opts, options, .data_in = packet, .data_size_in = sizeof(packet));

		for (size_t at = 0; 2 * at < strlen(word); at++)
			sscanf(word + 2 * at, "%2hhx", &packet[at]);
		if (bpf_prog_test_run_opts(bpf_program__fd(program), &options))
			exit(2);
	}
}

static void wake_up(int signal)
{
}

// The verifier takes minutes over a few of the generated loops, and gives up at a signal.
static int load_in_time(struct bpf_object *object)
{
	struct itimerval soon = { .it_value.tv_sec = 10, .it_interval.tv_usec = 10000 }, never = {};
	int result;

	signal(SIGALRM, wake_up);
	setitimer(ITIMER_REAL, &soon, NULL);
	result = bpf_object__load(object);
	setitimer(ITIMER_REAL, &never, NULL);
	return result;
}

// Returns 0 if the object has no program of that number.
static int load_and_run(const char *path, int number)
{
	struct bpf_object *object = bpf_object__open(path);
	struct bpf_program *program, *chosen = NULL;

	bpf_object__for_each_program(program, object) {
		if (!strncmp(bpf_program__name(program), "beside", 6))
			continue;
		bpf_program__set_autoload(program, number == 0);
		if (number-- == 0)
			chosen = program;
	}
	if (chosen && load_in_time(object))
		status = 1;
	else if (chosen)
		run(chosen);
	bpf_object__close(object);
	return chosen != NULL;
}

int main(int count, char **words)
{
	for (int at = 1; at < count; at++)
		for (int number = 0; load_and_run(words[at], number); number++)
			;
	return status;
}
