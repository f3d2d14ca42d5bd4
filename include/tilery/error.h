#pragma once

#include <stdexcept>

namespace tilery {

/// The base of everything that Tilery throws. On its own it reports a failure of CUDA or of the compiler.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The call was refused before anything was launched or written.
class InvalidArgument : public Error {
 public:
  using Error::Error;
};

/// The machine lacks what the call needs: a driver, a supported GPU or NVRTC.
class Unavailable : public Error {
 public:
  using Error::Error;
};

class OutOfMemory : public Error {
 public:
  using Error::Error;
};

}  // namespace tilery
