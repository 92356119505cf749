/* An agent that is no test binary of ours, written from docs/protocol.md. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define NOTE(symbol, type, fields)                                                     \
	__attribute__((used, section(".note.kernbed"), aligned(4))) static const struct { \
		unsigned owner_len, text_len, kind;                                       \
		char owner[8], text[sizeof(fields) - 1];                                  \
	} symbol = { 8, sizeof(fields) - 1, type, "kernbed", fields }

NOTE(agent, 1, "protocol=" PROTOCOL "\0release=9.9.9");
NOTE(first, 2, "name=" FIRST);
NOTE(second, 2, "name=passes\0timeout=30");

static char marker[16] = "\x1e";

static void send_record(char kind, const char *fields, int len)
{
	char record[256] = { [16] = kind, [17] = len };

	memcpy(record, marker, 16);
	memcpy(record + 19, fields, len);
	if (write(1, record, 19 + len) < 0)
		exit(1);
}

#define SEND(kind, fields) send_record(kind, fields, sizeof(fields) - 1)

/* The test has returned with status 0, after 5 microseconds. */
static void send_end(const char *request, int failures)
{
	char fields[64];
	int id = atoi(strstr(request, "\"id\":") + 5);

	for (int count = 0; count < ENDS; count++)
		send_record(12, fields, sprintf(fields, "%d%c0%c%d%c1%c5", id, 0, 0, failures, 0, 0));
}

int main(int count, char **words)
{
	char request[4096];

	/* On the host this would stay, and in a guest it is thrown away. */
	fclose(fopen("was-run", "w"));
	for (int place = 1; place < 16; place++)
		marker[place] = words[1][strlen(words[1]) - place];
	SEND(0, TESTS);
	while (fgets(request, sizeof(request), stdin)) {
		if (strstr(request, "\"test\":\"fails\"")) {
			SEND(1, "0\0" "0\0" "agent.c\0" "7\0" "on purpose");
			send_end(request, 1);
		} else if (strstr(request, "\"run\"")) {
			send_end(request, 0);
		} else if (strstr(request, "\"settle\"")) {
			SEND(13, "");
		}
	}
}
