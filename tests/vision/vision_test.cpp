#include "support/tensors.h"
#include "vision/gradient.h"
#include "vision/head.h"

namespace pn::vision {
namespace {

using test::gradient_image;
using ::testing::ElementsAre;

Interface model_of(const Shape& input, const Shape& output) {
  return {{{"images", DType::F32, input}}, {{"output0", DType::F32, output}}};
}

TEST(Images, SurviveBeingWrittenAndRead) {
  const test::ScratchFolder folder;
  const Image image = gradient_image(37, 21, 90);
  write_image(folder / "a.PNG", image);
  EXPECT_EQ(read_image(folder / "a.PNG").pixels, image.pixels);
  write_image(folder / "a.jpg", image);
  const Image lossy = read_image(folder / "a.jpg");
  ASSERT_EQ(lossy.pixels.size(), image.pixels.size());
  for (size_t i = 0; i < image.pixels.size(); ++i) ASSERT_NEAR(lossy.pixels[i], image.pixels[i], 16);
}

TEST(Images, DamagedOnesAreRefusedOrDecodedButNeverCrash) {
  const test::ScratchFolder folder;
  test::Random random(1);
  for (const char* name : {"a.png", "a.jpg"}) {
    write_image(folder / name, gradient_image(40, 40));
    const std::string bytes = read_file(folder / name);
    Image image;
    for (size_t size = 0; size + 30 < bytes.size(); size += 7) {
      EXPECT_THROW(decode_image(bytes.substr(0, size), image), Error) << name << " cut at " << size;
    }
    for (int trial = 0; trial < 300; ++trial) {
      std::string damaged = bytes;
      damaged[random.bits() % bytes.size()] = static_cast<char>(random.bits());
      try {
        decode_image(damaged, image);
        EXPECT_EQ(image.pixels.size(), size_t{3} * image.width * image.height);
      } catch (const Error& error) {
        EXPECT_THAT(error.what(), ::testing::StartsWith("it is"));
      }
    }
  }
}

TEST(Images, AreFoundInNestedFoldersAndLinkLoopsEnd) {
  const test::ScratchFolder folder;
  for (const char* name : {"b.JPG", "a/c.png", "notes.txt", ".hidden/d.jpg", "._b.JPG"}) write_file(folder / name, "x");
  fs::create_directory_symlink(folder.path, folder / "a/loop");
  EXPECT_THAT(find_images(folder.path), ElementsAre(folder / "a/c.png", folder / "b.JPG"));
  EXPECT_REFUSAL(find_images(folder / "missing"), "no file or folder");
}

TEST(Preprocessing, CentresPadsAndScales) {
  Preprocessing preprocessing{.width = 8, .height = 8};
  Tensor input(DType::F32, {1, 3, 8, 8});
  const Image image{2, 1, {255, 0, 51, 255, 0, 51}};
  const Placement place = preprocessing.write(image.frame(), input, 0);
  EXPECT_EQ(place.top, 2);
  EXPECT_EQ(place.height, 4);
  EXPECT_FLOAT_EQ(input.real(1 * 8), 114.0F / 255);
  EXPECT_FLOAT_EQ(input.real(2 * 8), 1);
  EXPECT_FLOAT_EQ(input.real(128 + 5 * 8 + 7), 0.2F);
  EXPECT_FLOAT_EQ(input.real(128 + 6 * 8), 114.0F / 255);

  preprocessing.apply("yolox");
  preprocessing.write(image.frame(), input, 0);
  EXPECT_EQ(input.real(0), 51);
  EXPECT_EQ(input.real(4 * 8), 114);
}

TEST(Preprocessing, ABoxAroundAPanoramaComesBackWhole) {
  const Placement place = Preprocessing{.width = 256, .height = 256}.place(4000, 330);
  Detections boxes{{.x1 = 0, .y1 = 117, .x2 = 256, .y2 = 138}};
  restore(boxes, place);
  EXPECT_FLOAT_EQ(boxes[0].x2, 4000);
  EXPECT_FLOAT_EQ(boxes[0].y2, 330);
}

TEST(Preprocessing, ItsTextReadsBackAndBadSettingsAreNamed) {
  Preprocessing first;
  first.apply("imagenet, order:bgr");
  Preprocessing second;
  second.apply(first.text());
  EXPECT_EQ(second.mean, first.mean);
  EXPECT_EQ(second.text(), first.text());
  for (const char* bad : {"std:0", "mean:1/2", "pad:256", "fit:squash", "mean:nan", "mean:1e99", "yolo"}) {
    EXPECT_REFUSAL(second.apply(bad), bad);
  }
}

TEST(ImageSettings, AreReadAsEnginesStoreThem) {
  Interface model = model_of({1, 3, 64, 64}, {1, 84, 7});
  model.metadata = {{"pacenote.preprocess", "fit:crop,order:bgr,pad:7,mean:1/2/3.5,std:4"},
                    {"pacenote.head", "yolov5"},
                    {"pacenote.classes", "cat\nbig dog\n"}};
  const Preprocessing preprocessing = preprocessing_of(model).value_or(Preprocessing());
  EXPECT_EQ(preprocessing.fit, Fit::Crop);
  EXPECT_TRUE(preprocessing.bgr);
  EXPECT_EQ(preprocessing.pad, 7);
  EXPECT_THAT(preprocessing.mean, ElementsAre(1, 2, 3.5));
  EXPECT_THAT(preprocessing.deviation, ElementsAre(4, 4, 4));
  EXPECT_EQ(head_of(model).value_or(Head()).kind, HeadKind::YoloV5);
  EXPECT_THAT(class_names_of(model), ElementsAre("cat", "big dog"));
}

TEST(Heads, AreRecognisedByShape) {
  const auto kind = [](const Shape& output) {
    const auto head = head_of(model_of({1, 3, 640, 640}, output));
    return head ? name_of(head->kind) : "none";
  };
  EXPECT_EQ(kind({1, 300, 6}), "end2end");
  EXPECT_EQ(kind({1, 84, 8400}), "classic");
  EXPECT_EQ(kind({1, 6, 8400}), "classic");
  EXPECT_EQ(kind({1, 25200, 85}), "yolov5");
  EXPECT_EQ(kind({1, 25200, 6}), "yolov5");
  EXPECT_EQ(kind({1, 8400, 85}), "yolox");
  EXPECT_EQ(kind({1, 197, 768}), "none");
  EXPECT_EQ(kind({1, 1000}), "none");
  Interface wrong = model_of({1, 3, 640, 640}, {1, 1000});
  EXPECT_REFUSAL(record_image_settings(wrong, {.head = "classic"}), "does not fit");
}

TEST(Heads, DetrRowsAreFractionsOfTheInputAndNeverSuppressed) {
  const auto head_for = [](int64_t fields, const std::string& names) {
    Interface model = model_of({1, 3, 100, 200}, {1, 2, fields});
    model.metadata = {{"description", "Ultralytics RT-DETR-l model"}, {"task", "detect"}, {"names", names}};
    return head_of(model);
  };
  EXPECT_EQ(head_for(6, "['a', 'b']"), std::nullopt);
  const std::vector<float> ranked{0.5, 0.5, 0.1, 0.2, 0.9, 2, 0.5, 0.5, 0.1, 0.2, 0.8, 2};
  const std::vector<float> by_class{0.5, 0.5, 0.1, 0.2, 0, 0.1, 0.8, 0.5, 0.5, 0.1, 0.2, 0.2, 0, 0.9};
  for (const std::vector<float>& values : {ranked, by_class}) {
    const int64_t fields = std::ssize(values) / 2;
    const Head head = head_for(fields, "['a', 'b', 'c']").value_or(Head());
    const Detections found = head.decode(Tensor::from_floats({1, 2, fields}, values), 0, {});
    ASSERT_EQ(found.size(), 2);
    EXPECT_THAT((std::array{found[0].x1, found[0].y1, found[0].x2, found[0].y2, found[0].score}),
                ElementsAre(90, 40, 110, 60, 0.9F));
    EXPECT_EQ(found[0].label, 2);
  }
}

TEST(Heads, SuppressOnlyWithinAClass) {
  const Head head{.kind = HeadKind::Classic, .rows = 3, .classes = 2};
  const Tensor output =
      Tensor::from_floats({1, 6, 3}, {10, 10.5, 10, 10, 10, 10, 8, 8, 8, 8, 8, 8, 0.6, 0.9, 0.1, 0, 0, 0.5});
  const Detections found = head.decode(output, 0, {});
  ASSERT_EQ(found.size(), 2);
  EXPECT_FLOAT_EQ(found[0].x1, 6.5);
  EXPECT_EQ(found[1].label, 1);
}

TEST(ClassNames, ComeFromMetadataOrFlags) {
  Interface model = model_of({1, 3, 64, 64}, {1, 10, 6});
  model.set("names", R"({0: 'traffic light', 2: "men's shoe, left", 1: 'a\'b: c'})");
  EXPECT_THAT(class_names_of(model), ElementsAre("traffic light", "a'b: c", "men's shoe, left"));
  const test::ScratchFolder folder;
  write_file(folder / "names.txt",
             "\xEF\xBB\xBF"
             "cat\r\nbig dog \r\n\r\n");
  record_image_settings(model, {.class_names = (folder / "names.txt").string()});
  EXPECT_THAT(class_names_of(model), ElementsAre("cat", "big dog"));
  EXPECT_REFUSAL(record_image_settings(model, {.class_names = "missing.txt"}), "no file of class names");
}

}  // namespace
}  // namespace pn::vision
