#include "accuracy/samples.h"

#include "accuracy/labels.h"
#include "support/tensors.h"
#include "vision/gradient.h"

namespace pn::accuracy {
namespace {

using test::gradient_image;

std::string npy_bytes(const std::string& shape, const std::vector<float>& values, const char* fortran = "False") {
  std::string header = fmt::format("{{'descr': '<f4', 'fortran_order': {}, 'shape': ({}), }}", fortran, shape);
  header.resize(118, ' ');
  return std::string("\x93NUMPY\1\0\x76\0", 10) + header +
         std::string(reinterpret_cast<const char*>(values.data()), values.size() * 4);
}

TEST(Samples, PicturesFillBatchesAndCorruptOnesAreSkipped) {
  const test::ScratchFolder folder;
  for (int i = 0; i < 5; ++i) vision::write_image(folder / fmt::format("{}.png", i), gradient_image(20, 10, i));
  write_file(folder / "2b.jpg", "\xFF\xD8 no more");
  const vision::Interface model{{{"x", DType::F32, {2, 3, 16, 16}}}, {}};
  const Samples samples = Samples::open(model, {.data = folder.path});
  ASSERT_EQ(samples.size(), 3);
  EXPECT_EQ(samples.load(1).pictures[1].path, folder / "3.png");
  EXPECT_EQ(samples.load(2).pictures.size(), 1);
  EXPECT_FLOAT_EQ(samples.inputs(2)[0].real(2 * 256), 4.0F / 255);

  fs::rename(folder / "4.png", folder / "5.png");
  EXPECT_EQ(Samples::open(model, {.data = folder.path}).hash(), samples.hash());
  EXPECT_REFUSAL(write_file(folder / "5.png", ""), "read as an input");
  fs::remove(folder / "5.png");
  vision::write_image(folder / "5.png", gradient_image(20, 10, 9));
  EXPECT_NE(Samples::open(model, {.data = folder.path}).hash(), samples.hash());
}

TEST(Samples, AnArrayIsASampleOrAStack) {
  const test::ScratchFolder folder;
  const vision::Interface model{{{"x", DType::F32, {2, 2}}}, {}};
  const auto open = [&](const std::string& bytes) {
    fs::remove(folder / "a.npy");
    write_file(folder / "a.npy", bytes);
    return Samples::open(model, {.data = folder.path});
  };
  EXPECT_TRUE(
      test::close(open(npy_bytes("3, 2", {1, 2, 3, 4, 5, 6})).inputs(1)[0], Tensor::from_floats({2, 2}, {5, 6, 1, 2})));
  EXPECT_TRUE(test::close(open(npy_bytes("2, 2", {1, 2, 3, 4}, "True")).inputs(0)[0],
                          Tensor::from_floats({2, 2}, {1, 3, 2, 4})));
  EXPECT_REFUSAL(open(npy_bytes("3,", {1, 2, 3})), "has the shape 3, but the input 'x' is 2x2");
  EXPECT_REFUSAL(open(npy_bytes("2, 2", {1, 2, 3})), "cut short");
  EXPECT_REFUSAL(open("PK\3\4 and no more"), "cut short");
}

TEST(Samples, TheGateSeesNoneThatCalibrationSees) {
  const auto [seen, unseen] = Samples::seeded({{"x", DType::F32, {4}}}, 100).split();
  ASSERT_EQ(seen.size(), 32);
  ASSERT_EQ(unseen.size(), 68);
  for (size_t i = 0; i < seen.size(); ++i) {
    for (size_t k = 0; k < unseen.size(); ++k) EXPECT_NE(seen.inputs(i)[0].bytes(), unseen.inputs(k)[0].bytes());
  }
}

TEST(Labels, AreFoundInYoloAndCocoLayouts) {
  const test::ScratchFolder folder;
  const fs::path image = folder / "images/val/a.jpg";
  EXPECT_FALSE(Labels::open({}, {image}, {}));
  write_file(folder / "annotations/instances_val.json", R"({"images": [{"id": 7, "file_name": "a.jpg"}],
      "categories": [{"id": 1, "name": "cat"}, {"id": 13, "name": "dog"}],
      "annotations": [{"image_id": 7, "category_id": 13, "bbox": [1, 2, 3, 4], "iscrowd": 1}]})");
  const auto truth = [&](const std::string& names) {
    return Labels::open({}, {image}, {.metadata = {{"names", names}}}).value_or(Labels()).truth(image, 100, 50);
  };
  EXPECT_EQ(truth({}).at(0).box.label, 1);
  EXPECT_EQ(truth("['Dog', 'cat']").at(0).box.label, 0);
  EXPECT_TRUE(truth({}).at(0).crowd);

  write_file(folder / "labels/val/a.txt",
             "\xEF\xBB\xBF"
             "3 0.5 0.5 0.2 0.4\r\n\r\n1\t0.1 0.1 0.3 0.1 0.2 0.6\r\n");
  ASSERT_EQ(truth({}).size(), 2);
  EXPECT_FLOAT_EQ(truth({})[0].box.y2, 35);
  EXPECT_FLOAT_EQ(truth({})[1].box.y2, 30);
  fs::remove(folder / "labels/val/a.txt");
  write_file(folder / "labels/val/a.txt", "0 320 240 50 50\n");
  EXPECT_REFUSAL(truth({}), "from 0 to 1");
}

}  // namespace
}  // namespace pn::accuracy
