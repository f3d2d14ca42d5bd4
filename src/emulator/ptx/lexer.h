#pragma once

#include <string_view>

#include "core/text.h"

namespace tilery::emulator {

template <class... Parts>
[[noreturn]] void refuse_line(int line, const Parts&... parts) {
  refuse("PTX line ", line, ": ", parts...);
}

struct Token {
  enum class Kind : unsigned char { word, number, string, punctuation, end };

  Kind kind = Kind::end;
  std::string_view text;  // A word takes in its dots and double colons: "ld.shared::cta.u32", "%tid.x", ".reg".
  int line = 1;
};

/// Splits PTX into tokens, with one of lookahead.
class Lexer {
 public:
  explicit Lexer(std::string_view text) : rest_(text) { advance(); }

  [[nodiscard]] const Token& peek() const { return next_; }
  /// Refuses the end of the text.
  Token take();
  Token take(Token::Kind kind, std::string_view description);
  bool take_if(std::string_view text);
  void expect(std::string_view text);
  [[noreturn]] void unexpected(std::string_view expected) const;

 private:
  void skip_blanks();
  void advance();

  std::string_view rest_;
  int line_ = 1;
  Token next_;
};

}  // namespace tilery::emulator
