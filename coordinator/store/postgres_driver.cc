#include <libpq-fe.h>

#include <pqxx/connection>
#include <pqxx/except>
#include <pqxx/nontransaction>
#include <pqxx/prepared_statement>
#include <pqxx/result>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "common/base/status.h"
#include "coordinator/store/driver.h"

namespace hone {
namespace {

constexpr pqxx::oid kByteaType = 17;

// A frozen process must not keep its row locks: the standby needs one of them to take over.
constexpr const char* kSettings =
    "SET idle_in_transaction_session_timeout = '4s'; SET bytea_output = 'hex'; "
    "SET client_min_messages = 'error'; SET client_encoding = 'UTF8'";

struct AsText {
  std::string operator()(int64_t value) const { return absl::StrCat(value); }
  std::string operator()(double value) const { return absl::StrFormat("%.17g", value); }
  std::string operator()(const std::string& text) const { return text; }
  std::string operator()(const Blob& blob) const {
    return absl::StrCat("\\x", absl::BytesToHexString(blob.bytes));
  }
};

std::string Describe(const std::exception& error) {
  return absl::StrCat("PostgreSQL: ", absl::StripAsciiWhitespace(error.what()));
}

// A broken connection (no state, or 08), a deadlock (40), a session that timed out (25), no room
// for one more (53), or a server that is stopping (57).
bool IsTransient(const std::string& state) {
  const std::string kind = state.substr(0, 2);
  return kind.empty() || kind == "08" || kind == "25" || kind == "40" || kind == "53" ||
         kind == "57";
}

// `url` as key='value' pairs, after time limits that it may override. libpq's own message about a
// malformed URL quotes it, password and all.
absl::StatusOr<std::string> ConnectionText(const std::string& url) {
  const std::unique_ptr<PQconninfoOption, decltype(&PQconninfoFree)> options(
      PQconninfoParse(url.c_str(), nullptr), PQconninfoFree);
  if (options == nullptr) {
    return absl::InvalidArgumentError(
        "the database URL is malformed; write postgresql://USER@HOST:PORT/NAME, with any special "
        "characters percent-encoded");
  }
  std::string text =
      "connect_timeout=5 tcp_user_timeout=10000 keepalives_idle=5 keepalives_interval=2 "
      "fallback_application_name=hone";
  for (const PQconninfoOption* option = options.get(); option->keyword != nullptr; ++option) {
    if (option->val == nullptr) continue;
    absl::StrAppend(&text, " ", option->keyword, "='",
                    absl::StrReplaceAll(option->val, {{"\\", "\\\\"}, {"'", "\\'"}}), "'");
  }
  return text;
}

class PostgresDriver : public Driver {
 public:
  explicit PostgresDriver(const std::string& options) : connection_(options) {
    pqxx::nontransaction(connection_).exec(kSettings);
  }

  Dialect dialect() const override {
    return {.begin_write = "BEGIN",
            .serial_key = "BIGSERIAL PRIMARY KEY",
            .lock_schema = "SELECT pg_advisory_xact_lock(1752133221)"};  // "hone" in ASCII.
  }

  absl::StatusOr<SqlRows> Execute(const std::string& sql,
                                  std::span<const SqlValue> parameters) override {
    std::vector<std::string> texts;
    for (const SqlValue& value : parameters) texts.push_back(std::visit(AsText(), value));
    try {
      const auto [name, is_new] = names_.try_emplace(sql, absl::StrCat("s", names_.size()));
      if (is_new) connection_.prepare(name->second, sql);
      pqxx::nontransaction session(connection_);
      return Read(session.exec_prepared(name->second, pqxx::prepare::make_dynamic_params(texts)));
    } catch (const pqxx::sql_error& error) {
      return IsTransient(error.sqlstate()) ? absl::UnavailableError(Describe(error))
                                           : absl::InternalError(Describe(error));
    } catch (const std::exception& error) {
      return absl::UnavailableError(Describe(error));
    }
  }

 private:
  static SqlRows Read(const pqxx::result& result) {
    SqlRows rows;
    for (const auto& fields : result) {
      SqlRow& row = rows.emplace_back();
      for (const auto& field : fields) {
        const absl::string_view text(field.c_str(), field.size());
        const bool is_hex = field.type() == kByteaType && !text.empty();
        row.push_back(is_hex ? absl::HexStringToBytes(text.substr(2)) : std::string(text));
      }
    }
    return rows;
  }

  pqxx::connection connection_;
  absl::flat_hash_map<std::string, std::string> names_;  // Of prepared statements.
};

}  // namespace

absl::StatusOr<std::unique_ptr<Driver>> OpenPostgres(const std::string& url) {
  HONE_ASSIGN_OR_RETURN(const std::string options, ConnectionText(url));
  try {
    return std::make_unique<PostgresDriver>(options);
  } catch (const std::exception& error) {
    return absl::UnavailableError(Describe(error));
  }
}

}  // namespace hone
