#include "emulator/ptx/lexer.h"

#include <algorithm>

namespace tilery::emulator {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }

bool in_word(char c) {
  return is_digit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || c == '$' || c == '%' ||
         c == '.';
}

std::size_t word_length(std::string_view text) {
  const bool decimal = is_digit(text[0]) && !(text.size() > 1 && text[0] == '0' && text[1] != '.');
  std::size_t length = 1;
  while (length < text.size()) {
    const bool exponent_sign =
        decimal && (text[length] == '-' || text[length] == '+') && (text[length - 1] | ' ') == 'e';
    if (text.substr(length).starts_with("::")) {
      length += 2;
    } else if (in_word(text[length]) || exponent_sign) {
      ++length;
    } else {
      break;
    }
  }
  return length;
}

}  // namespace

void Lexer::skip_blanks() {
  while (!rest_.empty()) {
    std::size_t length = 1;
    if (rest_.starts_with("//")) {
      length = std::min(rest_.find('\n'), rest_.size());
    } else if (rest_.starts_with("/*")) {
      length = rest_.find("*/", 2);
      if (length == std::string_view::npos) refuse_line(line_, "this comment never ends.");
      length += 2;
    } else if (std::string_view(" \t\r\n").find(rest_[0]) == std::string_view::npos) {
      return;
    }
    line_ += static_cast<int>(std::count(rest_.begin(), rest_.begin() + length, '\n'));
    rest_.remove_prefix(length);
  }
}

void Lexer::advance() {
  skip_blanks();
  Token::Kind kind = Token::Kind::punctuation;
  std::size_t length = 1;
  if (rest_.empty()) {
    kind = Token::Kind::end;
    length = 0;
  } else if (in_word(rest_[0])) {
    kind = is_digit(rest_[0]) ? Token::Kind::number : Token::Kind::word;
    length = word_length(rest_);
  } else if (rest_[0] == '"') {
    kind = Token::Kind::string;
    length = rest_.find_first_of("\"\n", 1);
    if (length == std::string_view::npos || rest_[length] != '"') refuse_line(line_, "this string never ends.");
    ++length;
  } else if (rest_[0] < '!' || rest_[0] > '~') {
    refuse_line(line_, "the byte ", static_cast<int>(static_cast<unsigned char>(rest_[0])), " is not printable ASCII.");
  }
  next_ = {.kind = kind, .text = rest_.substr(0, length), .line = line_};
  rest_.remove_prefix(length);
}

Token Lexer::take() {
  if (next_.kind == Token::Kind::end) unexpected("more");
  const Token token = next_;
  advance();
  return token;
}

Token Lexer::take(Token::Kind kind, std::string_view description) {
  if (next_.kind != kind) unexpected(description);
  return take();
}

bool Lexer::take_if(std::string_view text) {
  if (next_.text != text) return false;
  advance();
  return true;
}

void Lexer::expect(std::string_view text) {
  if (!take_if(text)) unexpected(concat('`', text, '`'));
}

void Lexer::unexpected(std::string_view expected) const {
  if (next_.kind == Token::Kind::end)
    refuse_line(next_.line, "expected ", expected, ", but the text ends. Is it truncated?");
  refuse_line(next_.line, "expected ", expected, ", but found `", next_.text.substr(0, 80), "`.");
}

}  // namespace tilery::emulator
