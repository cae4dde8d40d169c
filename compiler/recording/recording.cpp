#include "compiler/recording/recording.h"

#include "compiler/places.h"
#include "ir/known_elements.h"
#include "passes/transforms.h"
#include "planish/cancel.h"
#include "planish/text.h"
#include "runtime/backends.h"

namespace planish {
namespace {

std::vector<std::string> namesFor(std::vector<std::string> names, size_t count, const char* prefix) {
  while (names.size() < count) names.push_back(toText(prefix, names.size()));
  if (std::set(names.begin(), names.end()).size() < names.size())
    fail("a name is used twice among ", joined(names));
  return names;
}

std::string printed(const ir::Graph& graph, bool withLocations) {
  std::string text;
  llvm::raw_string_ostream out(text);
  graph.module()->print(out, mlir::OpPrintingFlags().enableDebugInfo(withLocations).assumeVerified());
  return text;
}

std::string exitText(const ir::BlockExit& exit) {
  std::string text;
  if (exit.call) {
    const auto described = [](const ir::HostCall::Tensor& x) {
      return toText("variable ", x.variable, ": ", x.dtype, " ", ir::str(x.shape));
    };
    const std::span tensors(exit.call->tensors);
    text = toText("call '", exit.call->name, "' (", joined(tensors.first(exit.call->inputCount), described),
                  ") -> ", joined(tensors.subspan(exit.call->inputCount), described), "\n");
    if (const auto& ptx = exit.call->ptx)
      text += toText("with ", ir::str(ptx->grid), " blocks of ", ptx->threads, " threads and ",
                     ptx->sharedBytes, " shared bytes, in\n", ptx->code, "\n");
  }
  for (const ir::SizeRead& read : exit.reads)
    text += toText("read ", read.count, " sizes from variable ", read.variable, " into s", read.firstSymbol,
                   "...\n");
  for (const ir::Assignment& assignment : exit.assignments)
    text += toText(assignment.symbol, " = ", assignment.value, "\n");
  return text +
         toText("go to block ", exit.next,
                exit.condition == 1 ? "" : toText(" if ", exit.condition, ", else to ", exit.otherwise),
                "\n");
}

}  // namespace

AxisSizes axisSizesOf(std::span<const JitArgument> arguments) {
  AxisSizes sizes;
  for (const JitArgument& argument : arguments) llvm::append_range(sizes, argument.view.shape);
  return sizes;
}

SizePattern SizePattern::widened(const AxisSizes& sizes) const {
  std::map<std::pair<int64_t, int64_t>, int64_t> firstOfKind;
  std::vector<int64_t> entries;
  for (const auto [axis, size] : llvm::enumerate(sizes)) {
    const int64_t before = entries_.empty() ? size : entries_[axis];
    // Kernels take an empty axis at run time, but only the builder takes one that is known to be empty.
    entries.push_back(
        before == size && size != 0 ? size : firstOfKind.try_emplace({before, size}, ~axis).first->second);
  }
  return SizePattern(entries);
}

bool SizePattern::matches(std::span<const JitArgument> arguments) const {
  llvm::SmallVector<int64_t, 32> sizes;
  for (const JitArgument& argument : arguments) {
    for (const int64_t size : argument.view.shape) {
      const int64_t entry = entries_[sizes.size()];
      sizes.push_back(size);
      if (size != (entry >= 0 ? entry : sizes[~entry])) return false;
    }
  }
  return true;
}

// With fixed sizes, a misuse fails in the operation that commits it, and the message has numbers.
std::shared_ptr<const Recording::Impl> Recording::Impl::record(const JitBody& body,
                                                               std::span<const JitArgument> examples,
                                                               std::vector<bool> isSymbolic) {
  for (const JitArgument& example : examples) example.view.bytes();
  const auto attempt = [&] {
    auto recording = std::make_shared<Impl>();
    recording->recordOnce(body, examples, isSymbolic);
    return recording;
  };
  if (llvm::is_contained(isSymbolic, true)) {
    try {
      if (auto recording = attempt(); recording->accepts(axisSizesOf(examples))) return recording;
    } catch (const Cancelled&) {
      throw;
    } catch (const std::exception&) {  // NOLINT(*-empty-catch): it comes again below, if it is a misuse
    }
    isSymbolic.assign(isSymbolic.size(), false);
  }
  return attempt();
}

void Recording::Impl::recordOnce(const JitBody& body, std::span<const JitArgument> examples,
                                 const std::vector<bool>& isSymbolic) {
  Recorder recorder(*graph_);
  Arrays arguments;
  std::vector<int64_t> entries;
  std::vector<int64_t> exampleSizes;
  for (const auto& [name, example] : llvm::zip(namesFor(body.inputNames, examples.size(), "x"), examples)) {
    std::vector<ir::Dimension> dimensions;
    for (const int64_t size : example.view.shape) {
      const size_t axis = entries.size();
      dimensions.push_back({isSymbolic[axis] ? std::nullopt : std::optional(size)});
      entries.push_back(isSymbolic[axis] ? static_cast<int64_t>(~axis) : size);
      if (!isSymbolic[axis]) continue;
      axisOfSymbol_.push_back(axis);
      exampleSizes.push_back(size);
    }
    arguments.push_back(
        recorder.argument(graph_->addInput(name, example.view.dtype, dimensions), example.isWeak));
  }
  recorded_ = SizePattern(entries);
  graph_->setExampleSizes(exampleSizes);

  const auto [results, resultNames, label, overwritten] = body.function(arguments);
  label_ = label;
  if (results.empty()) fail("a function must give at least one array");
  graph_->moveTo(std::nullopt);
  graph_->beginNode("");
  for (const auto& [name, result] : llvm::zip(namesFor(resultNames, results.size(), "y"), results))
    graph_->addOutput(name, recorder(result));
  if (overwritten > std::min(arguments.size(), results.size()))
    fail(overwritten, " results cannot overwrite arguments: there are ", results.size(), " and ",
         arguments.size());
  for (ir::OutputOp output : graph_->body().getOps<ir::OutputOp>()) {
    const size_t position = output.getPosition();
    if (position >= overwritten || output->hasAttr(ir::kVariableAttribute)) continue;
    const ir::Value before = recorder(arguments[position]);
    const ir::Value after = recorder(results[position]);
    const std::string what =
        toText(results[position].typeText(), " cannot overwrite ", arguments[position].typeText());
    if (before.dtype() != after.dtype() || arguments[position].isWeak()) fail(what);
    graph_->requireEqual(product(before.shape()), product(after.shape()), what);
    output->setAttr(ir::kOverwritesAttribute, graph_->builder().getUnitAttr());
  }
  finish(recorder.guards());
}

void Recording::Impl::finish(const std::vector<SizeGuard>& guards) {
  std::vector<bool> isConditional(graph_->currentBlock() + 1);
  for (const auto& [before, region] : graph_->regions())
    for (size_t block = before + 1; block <= region.lastBlocks[1]; ++block) isConditional[block] = true;
  blocks_ = graph_->splitIntoBlocks();
  for (const SizeGuard& guard : guards)
    blocks_[0].graph->requireEqual(guard.question, guard.answer, "the function was recorded for other sizes");
  for (const auto [number, block] : llvm::enumerate(blocks_)) {
    if (llvm::any_of(llvm::make_pointer_range(block.graph->body()), passes::isItem))
      fail("vmap: an item's value decides a size, or is used outside the function that vmap was given");
    for (const ir::SizeCheck& check : block.graph->checks())
      if (check.violation.evaluate(graph_->exampleSizes()))
        (isConditional[number] ? innerConditions_ : conditions_).push_back(check.violation);
  }
}

bool Recording::Impl::satisfies(std::span<const ir::Expr> conditions, const AxisSizes& sizes) const {
  const auto symbols = llvm::map_to_vector(axisOfSymbol_, [&](size_t axis) { return sizes[axis]; });
  return llvm::all_of(conditions,
                      [&](const ir::Expr& condition) { return condition.evaluate(symbols) == 0; });
}

bool Recording::Impl::accepts(const AxisSizes& sizes) const {
  const auto fits = [](int64_t entry, int64_t size) { return entry < 0 || entry == size; };
  if (!std::ranges::equal(recorded_.entries(), sizes, fits) || !satisfies(conditions_, sizes)) return false;
  // Empty axes stay symbols here, since a loop over one rightly never runs its body.
  const ir::Shape symbols = symbolsFor(SizePattern().widened(sizes));
  return llvm::all_of(innerConditions_, [&](const ir::Expr& condition) {
    return condition.withSymbols(symbols).asConstant().value_or(0) == 0;
  });
}

SizePattern Recording::Impl::narrowed(const SizePattern& pattern) const {
  std::vector<int64_t> entries;
  for (const auto [own, given] : llvm::zip(recorded_.entries(), pattern.entries()))
    entries.push_back(own >= 0 ? own : given);
  return SizePattern(entries);
}

ir::Shape Recording::Impl::symbolsFor(const SizePattern& pattern) const {
  ir::Shape symbols;
  for (const size_t axis : axisOfSymbol_) {
    const int64_t entry = pattern.entries()[axis];
    // The first of a kind may be an axis that was recorded as empty.
    const auto first =
        llvm::find_if(axisOfSymbol_, [&](size_t other) { return pattern.entries()[other] == entry; });
    symbols.push_back(entry >= 0 ? entry : ir::Expr::symbol(static_cast<int>(first - axisOfSymbol_.begin())));
  }
  return symbols;
}

ir::Shape Recording::Impl::symbolsFor(const std::map<std::string, std::vector<int64_t>>& shapes) const {
  ir::Shape symbols = symbolsFor(recorded_);
  for (const auto& [name, shape] : shapes) {
    const auto input = std::ranges::find(graph_->inputs(), name, &ir::Port::name);
    if (input == graph_->inputs().end())
      fail("a shape is given for '", name, "', which is not one of ", quotedNames(graph_->inputs()));
    const auto fits = [](const ir::Expr& size, int64_t given) {
      return given == -1 || (given > 0 && size.asConstant().value_or(given) == given);
    };
    if (!std::ranges::equal(input->shape, shape, fits))
      fail("input '", name, "' is ", graph_->describe(input->shape), ", so it cannot be fixed at ",
           shapeText(shape));
    for (const auto [size, given] : llvm::zip(input->shape, shape))
      if (!size.isConstant() && given > 0) symbols[size.asAtom()->id] = given;
  }
  return symbols;
}

Source Recording::Impl::source(const ir::Shape& symbols, const AxisSizes& sizes) const {
  // They only guide estimates, so similar ones can share an entry of the disk cache.
  std::vector<int64_t> expected = graph_->exampleSizes();
  for (const auto [size, axis] : llvm::zip(expected, axisOfSymbol_))
    size = static_cast<int64_t>(std::bit_floor<uint64_t>(sizes.empty() ? size : sizes[axis]));
  const auto identify = [this, symbols, expected](CacheKey& key) {
    const std::scoped_lock lock(mutex_);
    key.add(ir::str(symbols) + shapeText(expected));
    key.add(text());
    for (const Device place : placesOf(blocks_))
      if (!whyAbsent(place)) key.add(CacheKey({.targets = targetsForPlace(place, {})}).text());
    for (const ir::Block& block : blocks_) {
      key.add(printed(*block.graph, true));
      for (const ir::SizeCheck& check : block.graph->checks())
        key.add(toText(check.violation, check.message, ir::str(check.arguments)));
      for (ir::ConstantOp constant : block.graph->body().getOps<ir::ConstantOp>())
        key.add(graph_->constants()[static_cast<int64_t>(constant.getId())].bytes);
    }
  };
  const auto specialised = [this, symbols, expected] {
    SplitGraph split(graph_->clone(), {});
    split.whole->substituteSymbols(symbols);
    for (const ir::Block& block : blocks_) {
      ir::Graph& graph = *split.blocks.emplace_back(block.graph->clone(), block.exit).graph;
      graph.substituteSymbols(symbols);
      graph.setExampleSizes(expected);
      evaluateAgain(graph);
    }
    return split;
  };
  return {
      "the recorded function", identify,
      [this, specialised](const CompileOptions& options, ArtifactWriter& writer, const PipelineMode& mode) {
        if (!options.state.empty() || !options.outputs.empty() || !options.lastPositionOnly.empty())
          fail("state and a choice of outputs are options for models, not for recorded functions");
        const std::scoped_lock lock(mutex_);
        compileGraph(specialised, options, writer, mode);
      }};
}

std::string Recording::Impl::text() const {
  std::string text;
  for (const ir::Port& port : graph_->inputs())
    text += toText("input ", port.name, ": ", port.dtype, " ", ir::str(port.shape), "\n");
  for (const auto [number, block] : llvm::enumerate(blocks_)) {
    const std::optional<Device> place = block.graph->place();
    if (blocks_.size() > 1) text += toText("block ", number, place ? " on " + place->name() : "", "\n");
    text += printed(*block.graph, false);
    if (number + 1 < blocks_.size()) text += exitText(block.exit);
  }
  for (const ir::Port& port : graph_->outputs())
    text += toText("output ", port.name, ": ", port.dtype, " ", ir::str(port.shape), "\n");
  return text;
}

std::set<DType> Recording::Impl::dtypes() const {
  std::set<DType> used;
  for (const ir::Block& block : blocks_)
    for (mlir::Operation& op : block.graph->body())
      for (const mlir::Value result : op.getResults()) used.insert(ir::dtypeOf(result));
  return used;
}

std::string Recording::text() const { return impl_->text(); }

int64_t Recording::label() const { return impl_->label(); }

Program Recording::compile(const CompileOptions& options, const LoadOptions& loadOptions) const {
  return compileAndLoad(impl_->source(impl_->symbolsFor(options.shapes)), options, loadOptions);
}

void Recording::save(const std::filesystem::path& artifact, const CompileOptions& options) const {
  compileToFile(impl_->source(impl_->symbolsFor(options.shapes)), artifact, options);
}

Recording record(const JitBody& body, std::span<const JitArgument> examples) {
  return Recording(
      Recording::Impl::record(body, examples, std::vector<bool>(axisSizesOf(examples).size(), true)));
}

}  // namespace planish
