#include "client/cli/json.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/util/json_util.h>
#include <google/protobuf/util/type_resolver_util.h>

#include <memory>
#include <string>

#include "client/cli/text.h"
#include "common/base/check.h"

namespace hone {
namespace {

namespace protobuf = google::protobuf;

// The entries of maps come out in order.
std::string Serialize(const protobuf::Message& message) {
  std::string bytes;
  {
    protobuf::io::StringOutputStream sink(&bytes);
    protobuf::io::CodedOutputStream stream(&sink);
    stream.SetSerializationDeterministic(true);
    message.SerializeToCodedStream(&stream);
  }
  return bytes;
}

}  // namespace

void PrintJson(const protobuf::Message& message) {
  static const std::unique_ptr<protobuf::util::TypeResolver> kResolver(
      protobuf::util::NewTypeResolverForDescriptorPool("type.googleapis.com",
                                                       protobuf::DescriptorPool::generated_pool()));
  protobuf::util::JsonPrintOptions options;
  options.preserve_proto_field_names = true;
  options.always_print_primitive_fields = true;
  std::string json;
  HONE_CHECK(protobuf::util::BinaryToJsonString(kResolver.get(),
                                                "type.googleapis.com/" + message.GetTypeName(),
                                                Serialize(message), &json, options)
                 .ok());
  Print(json);
}

}  // namespace hone
