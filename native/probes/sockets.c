/* Which socket is whose peer. Both ends work out the same number for their connection. */
#include "probes/interpose.h"

#include <netinet/in.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "probes/channels.h"

union address {
    struct sockaddr any;
    struct sockaddr_un local;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

static void note_end(int fd, uint64_t connection, bool is_server)
{
    uint64_t channel = lp_channel(fd);
    if (channel)
        lp_append_number(LP_CONNECTED, channel, connection << 17 >> 16 | is_server);
}

LP_PUBLIC int socketpair(int domain, int type, int protocol, int fds[2])
{
    int result = REAL(socketpair)(domain, type, protocol, fds);
    uint64_t first = result == 0 ? lp_channel(fds[0]) : 0;
    for (int i = 0; first && i < 2; i++)
        note_end(fds[i], first, i);
    return result;
}

static uint64_t port_of(const union address *address)
{
    return address->any.sa_family == AF_INET ? address->v4.sin_port : address->v6.sin6_port;
}

/* A TCP connection is known by its ports. A local client has no address, so its pid stands in. */
static void note_connection(int fd, const union address *server, const union address *client,
                            pid_t pid, bool is_server)
{
    if (server->any.sa_family == AF_UNIX)
        note_end(fd, lp_hash(server->local.sun_path, sizeof server->local.sun_path, (uint64_t)pid),
                 is_server);
    else if (server->any.sa_family == AF_INET || server->any.sa_family == AF_INET6)
        note_end(fd, 1ull << 46 | port_of(server) << 16 | port_of(client), is_server);
}

LP_PUBLIC int connect(int fd, __CONST_SOCKADDR_ARG to, socklen_t length)
{
    int result = REAL(connect)(fd, to, length), saved_errno = errno;
    if ((result == 0 || errno == EINPROGRESS) && lp_tracing()) {
        union address server, client;
        memset(&server, 0, sizeof server);
        memset(&client, 0, sizeof client);
        /* The kernel's spelling of a path is the server's too. A pending connection has none. */
        if (getpeername(fd, &server.any, &(socklen_t){sizeof server}) != 0)
            memcpy(&server, to.__sockaddr__, length < sizeof server ? length : sizeof server);
        getsockname(fd, &client.any, &(socklen_t){sizeof client});
        note_connection(fd, &server, &client, getpid(), false);
    }
    errno = saved_errno;
    return result;
}

static int end_accept(uint64_t began, int fd)
{
    int saved_errno = errno;
    lp_end_io(began, fd >= 0 ? LP_UNKNOWN_CAUSE : LP_TIMED_OUT);
    if (fd >= 0) {
        union address server, client;
        struct ucred peer = {0};
        memset(&server, 0, sizeof server);
        memset(&client, 0, sizeof client);
        getsockname(fd, &server.any, &(socklen_t){sizeof server});
        getpeername(fd, &client.any, &(socklen_t){sizeof client});
        getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer});
        note_connection(fd, &server, &client, peer.pid, true);
    }
    errno = saved_errno;
    return fd;
}

LP_PUBLIC int accept(int fd, __SOCKADDR_ARG from, socklen_t *length)
{
    if (!lp_tracing())
        return REAL(accept)(fd, from, length);
    uint64_t began = lp_begin_io(LP_WAIT_ACCEPT);
    return end_accept(began, REAL(accept)(fd, from, length));
}

LP_PUBLIC int accept4(int fd, __SOCKADDR_ARG from, socklen_t *length, int flags)
{
    if (!lp_tracing())
        return REAL(accept4)(fd, from, length, flags);
    uint64_t began = lp_begin_io(LP_WAIT_ACCEPT);
    return end_accept(began, REAL(accept4)(fd, from, length, flags));
}
