/* The least that a plugin which survives a power cut must do for one claim. It speaks HTTP by hand and parses
 * no JSON, because a library would raise the floor.
 *
 *   floor ADDRESS:PORT CA STATE_DIR CDI_DIR
 *
 * The first line of input is a token. Each later one is "prepare UID PATH" or "unprepare UID", and is
 * answered with the milliseconds that it took. */
#include <err.h>
#include <fcntl.h>
#include <openssl/ssl.h>
#include <stdbool.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define RECORD_SIZE 2000
#define SPEC_SIZE 1000

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return (double)time.tv_sec * 1e3 + (double)time.tv_nsec / 1e6;
}

static BIO *connect_to(const char *address, const char *authority)
{
	SSL_CTX *context = SSL_CTX_new(TLS_client_method());

	SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
	if (!SSL_CTX_load_verify_locations(context, authority, NULL))
		errx(1, "cannot load %s", authority);

	BIO *server = BIO_new_ssl_connect(context);

	BIO_set_conn_hostname(server, address);
	BIO_set_conn_mode(server, BIO_SOCK_NODELAY);
	if (BIO_do_connect(server) <= 0)
		errx(1, "cannot connect to %s", address);
	return server;
}

static void get(BIO *server, const char *request)
{
	static char reply[65536];
	const char *end;
	size_t size = 0;

	BIO_puts(server, request);
	do {
		int got = BIO_read(server, reply + size, (int)(sizeof(reply) - 1 - size));

		if (got <= 0)
			errx(1, "the API server hung up");
		size += got;
		reply[size] = '\0';
		end = strstr(reply, "chunked") ? "\r\n0\r\n\r\n" : "}\n";
	} while (size < strlen(end) || strcmp(reply + size - strlen(end), end) != 0);
	if (strncmp(reply, "HTTP/1.1 200", strlen("HTTP/1.1 200")) != 0)
		errx(1, "the API server answered %s", reply);
}

static void write_file(int folder, const char *name, size_t size, bool durable)
{
	static const char content[RECORD_SIZE] = "x";
	int fd = openat(folder, "tmp", O_WRONLY | O_CREAT, 0600);

	if (fd < 0 || write(fd, content, size) < 0 || (durable && fsync(fd) < 0) || close(fd) < 0 ||
	    renameat(folder, "tmp", folder, name) < 0 || (durable && fsync(folder) < 0))
		err(1, "write %s", name);
}

int main(int argc, char **argv)
{
	char token[4096], line[1024], request[8192], verb[16], uid[64], path[512];

	if (argc != 5 || !fgets(token, sizeof(token), stdin))
		errx(2, "usage: floor ADDRESS:PORT CA STATE_DIR CDI_DIR");
	token[strcspn(token, "\n")] = '\0';

	BIO *server = connect_to(argv[1], argv[2]);
	int state = open(argv[3], O_DIRECTORY), cdi = open(argv[4], O_DIRECTORY);

	while (fgets(line, sizeof(line), stdin)) {
		bool prepare = sscanf(line, "%15s %63s %511s", verb, uid, path) == 3;

		snprintf(request, sizeof(request),
			 "GET %s HTTP/1.1\r\nHost: %s\r\nAuthorization: Bearer %s\r\n\r\n",
			 prepare ? path : "", argv[1], token);

		double start = now();

		if (prepare) {
			get(server, request);
			write_file(state, uid, RECORD_SIZE, true);
			write_file(cdi, uid, SPEC_SIZE, false);
		} else if (unlinkat(cdi, uid, 0) < 0 || unlinkat(state, uid, 0) < 0 || fsync(state) < 0) {
			err(1, "remove %s", uid);
		}
		printf("%f\n", now() - start);
		fflush(stdout);
	}
	return 0;
}
