/* An engine that only answers its health check. It is linked statically, and has no handler for SIGTERM. */
#include <arpa/inet.h>
#include <unistd.h>

int main(void) {
    static const char answer[] = "HTTP/1.1 200 OK\r\nContent-Length: 0\r\nConnection: close\r\n\r\n";
    struct sockaddr_in address = {AF_INET, htons(8000), {htonl(INADDR_LOOPBACK)}};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, (struct sockaddr *)&address, sizeof address) || listen(listener, 8)) return 1;
    for (;;) {
        char request[4096];
        int client = accept(listener, NULL, NULL);
        if (read(client, request, sizeof request) > 0) send(client, answer, sizeof answer - 1, MSG_NOSIGNAL);
        close(client);
    }
}
