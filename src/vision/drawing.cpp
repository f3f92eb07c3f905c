#include "vision/drawing.h"

#include <algorithm>
#include <cmath>

#include "vision/text.h"

namespace pn::vision {
namespace {

using Colour = std::array<uint8_t, 3>;

constexpr std::array<Colour, 8> kPalette{{{214, 40, 40},
                                          {0, 102, 204},
                                          {0, 135, 62},
                                          {176, 90, 0},
                                          {125, 60, 200},
                                          {0, 125, 135},
                                          {196, 30, 130},
                                          {90, 100, 0}}};
constexpr Colour kWhite{255, 255, 255};

/// Rows of five dots from the top, each followed by a space. Other letters are left blank.
constexpr std::pair<char, std::string_view> kGlyphs[] = {
    {'a', "..... ..... .###. ....# .#### #...# .####"},
    {'b', "#.... #.... ####. #...# #...# #...# ####."},
    {'c', "..... ..... .#### #.... #.... #.... .####"},
    {'d', "....# ....# .#### #...# #...# #...# .####"},
    {'e', "..... ..... .###. #...# ##### #.... .####"},
    {'f', "..### .#... ####. .#... .#... .#... .#..."},
    {'g', "..... ..... .#### #...# #...# .#### ....# ####."},
    {'h', "#.... #.... ####. #...# #...# #...# #...#"},
    {'i', "..#.. ..... .##.. ..#.. ..#.. ..#.. .###."},
    {'j', "...#. ..... ..##. ...#. ...#. ...#. ...#. ###.."},
    {'k', "#.... #.... #...# #..#. ###.. #..#. #...#"},
    {'l', ".##.. ..#.. ..#.. ..#.. ..#.. ..#.. ...##"},
    {'m', "..... ..... ####. #.#.# #.#.# #.#.# #.#.#"},
    {'n', "..... ..... ####. #...# #...# #...# #...#"},
    {'o', "..... ..... .###. #...# #...# #...# .###."},
    {'p', "..... ..... ####. #...# #...# #...# ####. #...."},
    {'q', "..... ..... .#### #...# #...# #...# .#### ....#"},
    {'r', "..... ..... #.### ##... #.... #.... #...."},
    {'s', "..... ..... .#### #.... .###. ....# ####."},
    {'t', ".#... .#... ####. .#... .#... .#... ..###"},
    {'u', "..... ..... #...# #...# #...# #...# .####"},
    {'v', "..... ..... #...# #...# .#.#. .#.#. ..#.."},
    {'w', "..... ..... #...# #.#.# #.#.# #.#.# .#.#."},
    {'x', "..... ..... #...# .#.#. ..#.. .#.#. #...#"},
    {'y', "..... ..... #...# #...# #...# .#### ....# ####."},
    {'z', "..... ..... ##### ...#. ..#.. .#... #####"},
    {'0', ".###. #...# #...# #...# #...# #...# .###."},
    {'1', "..#.. ###.. ..#.. ..#.. ..#.. ..#.. #####"},
    {'2', ".###. #...# ....# ...#. ..#.. .#... #####"},
    {'3', "####. ....# ....# .###. ....# ....# ####."},
    {'4', "#...# #...# #...# ##### ....# ....# ....#"},
    {'5', "##### #.... ####. ....# ....# ....# ####."},
    {'6', ".###. #.... #.... ####. #...# #...# .###."},
    {'7', "##### ....# ...#. ...#. ..#.. ..#.. ..#.."},
    {'8', ".###. #...# #...# .###. #...# #...# .###."},
    {'9', ".###. #...# #...# .#### ....# ....# .###."},
    {'.', "..... ..... ..... ..... ..... ..... ..#.."},
    {'-', "..... ..... ..... .###."},
    {'_', "..... ..... ..... ..... ..... ..... ..... #####"},
    {'/', "....# ...#. ...#. ..#.. .#... .#... #...."},
    {'(', "...#. ..#.. .#... .#... .#... ..#.. ...#."},
    {')', ".#... ..#.. ...#. ...#. ...#. ..#.. .#..."},
    {'+', "..... ..#.. ..#.. ##### ..#.. ..#.."},
    {'\'', "..#.. ..#.."},
};
constexpr int kGlyphPitch = 6;
constexpr int kCaptionHeight = 10;

void fill_rectangle(Image& image, int left, int top, int width, int height, const Colour& colour) {
  for (int64_t y = std::max(top, 0); y < std::min(top + height, image.height); ++y) {
    for (int x = std::max(left, 0); x < std::min(left + width, image.width); ++x) {
      std::ranges::copy(colour, image.pixels.begin() + (y * image.width + x) * 3);
    }
  }
}

void draw_letter(Image& image, char letter, int left, int top, int dot) {
  for (const auto& [known, dots] : kGlyphs) {
    for (int i = 0; known == letter && i < dots.size(); ++i) {
      if (dots[i] == '#')
        fill_rectangle(image, left + i % kGlyphPitch * dot, top + i / kGlyphPitch * dot, dot, dot, kWhite);
    }
  }
}

}  // namespace

void draw_detection(Image& image, const Detection& detection, std::string_view name) {
  if (!std::isfinite(detection.area())) return;
  const Colour& colour = kPalette[static_cast<uint32_t>(detection.label) % kPalette.size()];
  const int dot = 1 + std::max(image.width, image.height) / 600;
  const auto left = static_cast<int>(detection.x1);
  const auto top = static_cast<int>(detection.y1);
  const int width = static_cast<int>(detection.x2) - left;
  const int height = static_cast<int>(detection.y2) - top;
  for (const int y : {top, top + height - dot}) fill_rectangle(image, left, y, width, dot, colour);
  for (const int x : {left, left + width - dot}) fill_rectangle(image, x, top, dot, height, colour);

  const bool is_ascii = std::ranges::all_of(name, [](unsigned char letter) { return letter < 128; });
  const std::string shown = is_ascii ? lower_case(std::string(name.substr(0, 40))) : std::to_string(detection.label);
  const std::string caption = fmt::format("{} {:.2f}", shown, detection.score);
  const int caption_width = (static_cast<int>(caption.size()) * kGlyphPitch + 1) * dot;
  const int x = std::max(0, std::min(left, image.width - caption_width));
  const int y = std::max(0, top - kCaptionHeight * dot);
  fill_rectangle(image, x, y, caption_width, kCaptionHeight * dot, colour);
  for (int i = 0; i < caption.size(); ++i)
    draw_letter(image, caption[i], x + (i * kGlyphPitch + 1) * dot, y + dot, dot);
}

}  // namespace pn::vision
