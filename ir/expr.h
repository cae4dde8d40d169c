// Integer expressions in a canonical form, for sizes and for index maps alike.
//
// An expression is a polynomial over atoms. A remainder is kept as `x - d * div(x, d)`, so that splitting an
// index and joining it again cancels with no rule for it.
#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <ostream>
#include <span>
#include <string>
#include <vector>

namespace planish::ir {

// No dimension is larger.
inline constexpr int64_t kMaxSize = int64_t{1} << 48;

struct Atom;
using AtomRef = std::shared_ptr<const Atom>;

struct Term {
  int64_t coefficient;
  std::vector<AtomRef> factors;  // sorted, never empty
};

// Both ends included. They saturate at the limits of int64_t.
struct Bounds {
  int64_t low;
  int64_t high;
};

class Expr {
 public:
  Expr(int64_t constant = 0) : constant_(constant) {}  // NOLINT(*-explicit-*): numbers are expressions
  explicit Expr(AtomRef atom);
  // Merges and sorts the terms.
  Expr(int64_t constant, std::vector<Term> terms);

  // A size known at run time.
  static Expr symbol(int id);
  // A position in [0, extent).
  static Expr index(int id, const Expr& extent = kMaxSize);

  bool isConstant() const { return terms_ == nullptr; }
  std::optional<int64_t> asConstant() const { return isConstant() ? std::optional(constant_) : std::nullopt; }
  int64_t constantTerm() const { return constant_; }
  std::span<const Term> terms() const { return terms_ ? std::span(*terms_) : std::span<const Term>(); }
  // Null unless the expression is exactly one atom.
  const Atom* asAtom() const;

  Bounds bounds() const;
  // The largest number known to divide every value; 0 for the constant 0.
  int64_t knownDivisor() const;
  bool contains(const std::function<bool(const Atom&)>& matches) const;
  // `atom` is an expression of one atom, or a constant, which nothing depends on.
  bool dependsOn(const Expr& atom) const;
  bool hasIndices() const;

  // Replaces atoms, innermost first, and simplifies.
  Expr substitute(const std::function<std::optional<Expr>(const Atom&)>& replacement) const;
  Expr substitute(const Expr& atom, const Expr& replacement) const;
  // Replaces index `i` with `indices[i]`.
  Expr at(std::span<const Expr> indices) const;
  // The value when every symbol is `symbolValue`, for cost models.
  int64_t estimate(int64_t symbolValue) const;
  // Replaces the first symbols.
  Expr withSymbols(std::span<const Expr> values) const;
  // Nothing if it has an index, or a symbol beyond those given.
  std::optional<int64_t> evaluate(std::span<const int64_t> symbols) const;

  std::string str() const;
  size_t hash() const;

  // A structural order. For what is known of values, see `provablyAtMost`.
  friend std::strong_ordering compare(const Expr& a, const Expr& b);
  friend bool operator==(const Expr& a, const Expr& b) { return std::is_eq(compare(a, b)); }

 private:
  int64_t constant_;
  std::shared_ptr<const std::vector<Term>> terms_;
};

struct ExprOrder {
  bool operator()(const Expr& a, const Expr& b) const { return std::is_lt(compare(a, b)); }
};

struct Atom {
  // `broadcast` is the size that its operands broadcast to: the first that is not 1.
  enum class Kind : uint8_t { symbol, index, floorDiv, min, max, broadcast };
  Kind kind;
  int id;                      // of a symbol or an index
  std::vector<Expr> operands;  // an index has one: its extent
  Bounds bounds;
};

std::strong_ordering compare(const Atom& a, const Atom& b);

Expr operator+(const Expr& a, const Expr& b);
Expr operator*(const Expr& a, const Expr& b);
inline Expr operator-(const Expr& a) { return a * -1; }
inline Expr operator-(const Expr& a, const Expr& b) { return a + -b; }
inline std::ostream& operator<<(std::ostream& out, const Expr& e) { return out << e.str(); }

// Divisors are positive.
Expr floorDiv(const Expr& a, const Expr& divisor);
inline Expr ceilDiv(const Expr& a, const Expr& divisor) { return floorDiv(a + divisor - 1, divisor); }
inline Expr mod(const Expr& a, const Expr& divisor) { return a - divisor * floorDiv(a, divisor); }
inline Expr roundUp(const Expr& a, const Expr& multiple) { return ceilDiv(a, multiple) * multiple; }
Expr min(const Expr& a, const Expr& b);
Expr max(const Expr& a, const Expr& b);
Expr broadcastOf(std::span<const Expr> sizes);

// 1 or 0.
inline Expr isAtMost(const Expr& a, const Expr& b) { return min(max(b - a + 1, 0), 1); }
inline Expr isEqual(const Expr& a, const Expr& b) { return isAtMost(a, b) * isAtMost(b, a); }

// False means "not proven".
bool provablyNonNegative(const Expr& e);
bool provablyAtMost(const Expr& a, const Expr& b);

// `s` if `e` is `base + s * index` with neither depending on `index`.
std::optional<Expr> strideAlong(const Expr& e, const Expr& index);

// A shape, or a position in one.
using Shape = std::vector<Expr>;
using Coordinates = std::vector<Expr>;

Expr product(std::span<const Expr> sizes);
// Indices `firstId`, `firstId + 1`, ... that range over `shape`.
Coordinates indicesOver(std::span<const Expr> shape, int firstId = 0);
// Between coordinates and row-major positions.
Expr linearize(std::span<const Expr> coordinates, std::span<const Expr> shape);
Coordinates delinearize(const Expr& position, std::span<const Expr> shape);
// "[2, s0]".
std::string str(std::span<const Expr> shape);

inline size_t hash_value(const Expr& e) { return e.hash(); }  // NOLINT(*-identifier-naming): LLVM's name

}  // namespace planish::ir
