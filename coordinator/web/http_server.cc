#include "coordinator/web/http_server.h"

#include <microhttpd.h>
#include <netdb.h>

#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"

namespace hone {
namespace {

constexpr std::pair<const char*, const char*> kFixedHeaders[] = {
    {"Allow", "GET, HEAD"},
    {"Cache-Control", "no-store"},
    {"Content-Security-Policy", "frame-ancestors 'none'"},
    {"Cross-Origin-Resource-Policy", "same-origin"},
    {"X-Content-Type-Options", "nosniff"}};

HttpRequest RequestOf(MHD_Connection* connection, const char* path) {
  const auto header = [connection](const char* name) -> std::string {
    const char* value = MHD_lookup_connection_value(connection, MHD_HEADER_KIND, name);
    return value == nullptr ? "" : value;
  };
  HttpRequest request{
      .path = path,
      .host = header("Host"),
      .authorization = header("Authorization"),
      .socket = MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd};
  const auto add = [](void* self, MHD_ValueKind /*kind*/, const char* key, const char* value) {
    static_cast<HttpRequest*>(self)->query[key] = value == nullptr ? "" : value;
    return MHD_YES;
  };
  MHD_get_connection_values(connection, MHD_GET_ARGUMENT_KIND, add, &request);
  return request;
}

// The library calls this once it has a request's headers. With an answer, it reads no body.
MHD_Result Respond(void* handler, MHD_Connection* connection, const char* path, const char* method,
                   const char* /*version*/, const char* /*upload*/, size_t* /*upload_size*/,
                   void** /*state*/) {
  const bool reads = std::string_view(method) == "GET" || std::string_view(method) == "HEAD";
  HttpResponse answer =
      reads ? (*static_cast<HttpServer::Handler*>(handler))(RequestOf(connection, path))
            : HttpResponse{.status = 405, .body = "this address is read-only\n"};
  const std::unique_ptr<MHD_Response, decltype(&MHD_destroy_response)> response(
      MHD_create_response_from_buffer(answer.body.size(), answer.body.data(),
                                      MHD_RESPMEM_MUST_COPY),
      MHD_destroy_response);
  if (response == nullptr) return MHD_NO;
  for (const auto& [name, value] : kFixedHeaders) {
    MHD_add_response_header(response.get(), name, value);
  }
  MHD_add_response_header(response.get(), "Content-Type", answer.type.c_str());
  if (answer.status == 401) MHD_add_response_header(response.get(), "WWW-Authenticate", "Bearer");
  return MHD_queue_response(connection, answer.status, response.get());
}

}  // namespace

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(Options options, Handler handler) {
  const auto refuse = [&options](const char* cause) {
    return absl::UnavailableError(absl::StrCat("cannot serve HTTP on port ", options.port, " of ",
                                               options.host, ": ", cause));
  };
  const addrinfo hints = {.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const int error =
      getaddrinfo(options.host.c_str(), absl::StrCat(options.port).c_str(), &hints, &found);
  if (error != 0) return refuse(gai_strerror(error));
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> address(found, freeaddrinfo);

  int flags = MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC;
  if (address->ai_family == AF_INET6) flags |= MHD_USE_DUAL_STACK;
  std::vector<MHD_OptionItem> settings = {
      {MHD_OPTION_SOCK_ADDR, 0, address->ai_addr},
      {MHD_OPTION_CONNECTION_LIMIT, kMaxConnections},
      {MHD_OPTION_PER_IP_CONNECTION_LIMIT, kMaxConnectionsPerHost},
      {MHD_OPTION_CONNECTION_TIMEOUT, kSilenceSeconds},
      {MHD_OPTION_CONNECTION_MEMORY_LIMIT, kMaxRequestBytes}};
  std::string versions = "NORMAL:-VERS-TLS1.0:-VERS-TLS1.1";
  if (!options.key.empty()) {
    flags |= MHD_USE_TLS;
    settings.insert(settings.end(), {{MHD_OPTION_HTTPS_MEM_CERT, 0, options.certificate.data()},
                                     {MHD_OPTION_HTTPS_MEM_KEY, 0, options.key.data()},
                                     {MHD_OPTION_HTTPS_PRIORITIES, 0, versions.data()}});
  }
  settings.push_back({MHD_OPTION_END});
  std::unique_ptr<HttpServer> server(new HttpServer(std::move(handler)));
  server->daemon_ =
      MHD_start_daemon(flags, options.port, nullptr, nullptr, Respond, &server->handler_,
                       MHD_OPTION_ARRAY, settings.data(), MHD_OPTION_END);
  if (server->daemon_ == nullptr) {
    return refuse("it is in use, or that is not an address of this machine");
  }
  return server;
}

HttpServer::~HttpServer() { MHD_stop_daemon(daemon_); }

int HttpServer::port() const {
  return MHD_get_daemon_info(daemon_, MHD_DAEMON_INFO_BIND_PORT)->port;
}

}  // namespace hone
