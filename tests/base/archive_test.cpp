#include "base/archive.h"

#include <gmock/gmock.h>

#include <deque>
#include <map>

#include "base/blob_table.h"

namespace pn {
namespace {

struct OldRecord {
  int32_t number = 0;
  std::string text;
  PN_FIELDS(number, text)
};

struct GrownRecord {
  int32_t number = 0;
  std::string text;
  double rate = 1.5;
  std::vector<int64_t> list{7};
  bool flag = true;
  bool operator==(const GrownRecord&) const = default;
  PN_FIELDS(number, text, kAfterFormat1, rate, list, flag)
};

struct NamedBytes {
  std::string name;
  struct Content {
    Blob blob;
    void write(Writer& writer) const {
      writer(blob.size);
      writer.blob(blob);
    }
    static Content read(Reader& reader) {
      const auto size = reader.read<size_t>();
      return {{reader.blob(size), size}};
    }
  } content;
  PN_FIELDS(name, content)
};

template <class To, class From>
To through_tags(const From& value) {
  BlobTable table;
  Writer writer(table);
  writer(value);
  return Reader(writer.bytes(), table).read<To>();
}

TEST(TaggedArchive, KeepsEveryKindOfMember) {
  using Choice = std::variant<float, std::string, std::array<uint64_t, 2>>;
  using Mixed = std::map<std::string, std::deque<std::optional<Choice>>>;
  const Mixed mixed{{"", {}}, {"b", {std::nullopt, -2.5F, std::string(300, 'x'), std::array<uint64_t, 2>{0, ~0ULL}}}};
  EXPECT_EQ(through_tags<Mixed>(mixed), mixed);
  const std::vector<int64_t> edges{0, -1, 63, 64, INT64_MIN, INT64_MAX};
  EXPECT_EQ(through_tags<std::vector<int64_t>>(edges), edges);
}

TEST(TaggedArchive, IsProtobuf) {
  BlobTable table;
  Writer writer(table);
  writer(OldRecord{-2, "ab"});
  EXPECT_EQ(writer.bytes(), "\n\x06\x08\x03\x12\x02" + std::string("ab"));
}

TEST(TaggedArchive, SkipsUnknownMembersAndDefaultsMissingOnes) {
  const auto older = through_tags<std::vector<OldRecord>>(std::vector<GrownRecord>{{1, "a", 2, {}, false}, {2, "b"}});
  ASSERT_EQ(older.size(), 2);
  EXPECT_EQ(older[1].text, "b");
  EXPECT_EQ(through_tags<std::vector<GrownRecord>>(older), (std::vector<GrownRecord>{{1, "a"}, {2, "b"}}));
}

TEST(TaggedArchive, SaysThatAnUnknownAlternativeIsNewer) {
  EXPECT_THAT([] { through_tags<std::variant<int>>(std::variant<int, float>(1.F)); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("Upgrade")));
}

TEST(TaggedArchive, StoresEqualWeightsOnceUnderTheFirstName) {
  const std::string bytes(1000, 'w');
  BlobTable table;
  Writer writer(table);
  writer(std::vector<NamedBytes>{
      {"first", {aligned_copy(bytes)}}, {"second", {aligned_copy(bytes)}}, {"small", {aligned_copy("abc")}}});
  ASSERT_EQ(table.all_weights().size(), 1);
  EXPECT_EQ(table.all_weights()[0].name, "first");
  const auto read = Reader(writer.bytes(), table).read<std::vector<NamedBytes>>();
  EXPECT_EQ(read[1].content.blob.data, table.weights(0).data);
  EXPECT_EQ(read[2].content.blob.bytes(), "abc");
}

TEST(PositionalArchive, FormatOneLacksLaterMembers) {
  const GrownRecord grown{1, "a", 2, {3}, false};
  Writer old;
  old(OldRecord{1, "a"});
  Writer as_format_one(ArchiveFormat::Format1);
  as_format_one(grown);
  EXPECT_EQ(as_format_one.bytes(), old.bytes());
  EXPECT_EQ(Reader(old.bytes(), ArchiveFormat::Format1).read<GrownRecord>(), (GrownRecord{1, "a"}));
  Writer whole;
  whole(grown);
  EXPECT_EQ(Reader(whole.bytes()).read<GrownRecord>(), grown);
}

}  // namespace
}  // namespace pn
