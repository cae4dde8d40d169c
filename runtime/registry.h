// Functions that an application has given names. Any thread may add or find one.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <string>

namespace planish {

template <class Function>
class Registry {
 public:
  // It is never destroyed, since a function may belong to an interpreter that has ended by then.
  static Registry& instance() {
    static Registry& registry = *new Registry;
    return registry;
  }

  // An empty function removes the name.
  void set(const std::string& name, Function function) {
    const auto shared = function ? std::make_shared<const Function>(std::move(function)) : nullptr;
    for (std::shared_ptr<const Table> before = table_;;) {
      auto after = std::make_shared<Table>(*before);
      (*after)[name] = shared;
      if (!shared) after->erase(name);
      if (table_.compare_exchange_weak(before, after)) return;
    }
  }

  std::shared_ptr<const Function> find(std::string_view name) const {
    const std::shared_ptr<const Table> table = table_;
    const auto found = table->find(name);
    return found == table->end() ? nullptr : found->second;
  }

  bool isEmpty() const { return table_.load()->empty(); }

 private:
  using Table = std::map<std::string, std::shared_ptr<const Function>, std::less<>>;
  std::atomic<std::shared_ptr<const Table>> table_ = std::make_shared<const Table>();
};

}  // namespace planish
