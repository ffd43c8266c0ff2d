// Numbers the failures, words them, and remembers who has been told.
#include <algorithm>

#include "checks/checks.h"

namespace xla_ext {
namespace {

constexpr size_t kMostListed = 20, kMostRecent = 64, kMostKinds = 4096;

}  // namespace

Postponed& Postponed::of_this_thread() {
  thread_local Postponed postponed;
  return postponed;
}

void Audience::add(const Spoiler& failure) {
  if (untold_count_++ < kMostListed) untold_.push_back(failure);
  latest_ = failure->number;
}

std::string Audience::tell(const Spoiler& first) {
  std::string text = first ? first->text : "";
  for (const Spoiler& failure : untold_) {
    if (text.find(failure->text) != text.npos) continue;
    text += (text.empty() ? "" : "\nAlso: ") + failure->text;
  }
  if (untold_count_ > kMostListed) {
    text += "\nAlso: " + std::to_string(untold_count_ - kMostListed) + " more checks have failed.";
  }
  told_through_ = std::max({told_through_, latest_, first ? first->number : 0});
  untold_.clear();
  untold_count_ = 0;
  return text;
}

void Calls::note(const std::string& kind, const std::string& line, uint64_t step) {
  if (latest_first_.size() >= kMostKinds && !latest_first_.count(kind)) latest_first_.clear();
  auto& calls = latest_first_[kind];
  calls.remove_if([&](const auto& call) { return call.first == line; });
  calls.emplace_front(line, step);
}

// Those that may have been called in that step, or else all.
std::vector<std::string> Calls::lines_for(const std::string& kind, uint64_t step) const {
  std::vector<std::string> lines;
  uint64_t last_step = last_step_of(kind);
  if (!last_step) return lines;
  for (const auto& [line, called_in] : latest_first_.at(kind)) {
    if (called_in >= step || last_step < step) lines.push_back(line);
  }
  return lines;
}

uint64_t Calls::last_step_of(const std::string& kind) const {
  auto found = latest_first_.find(kind);
  return found == latest_first_.end() ? 0 : found->second.front().second;
}

std::string Ledger::when(const Launch& launch) const {
  return counts_steps_ ? "in step " + std::to_string(launch.step) : "on the device";
}

Spoiler Ledger::record(const Launch& launch, const Check& check, const int32_t* status) {
  auto evidence = check.evidence_in(status);
  uint64_t called_in = calls_.last_step_of(check.kind);
  for (auto each = recent_.rbegin(); each != recent_.rend(); ++each) {
    const Failure& earlier = **each;
    if (!earlier.may_repeat || earlier.queue != launch.queue) continue;
    if (earlier.kind != check.kind || earlier.evidence != evidence) continue;
    // The backward pass may come a step after its call.
    bool is_its_backward = launch.step == earlier.step + 1 && called_in <= earlier.step;
    if (launch.step == earlier.step || is_its_backward) return *each;
  }
  std::string text =
      check.describe(status, when(launch), calls_.lines_for(check.kind, launch.step));
  return record({0, launch.step, text, check.kind, evidence, called_in > 0, launch.queue});
}

Spoiler Ledger::record(Failure given) {
  given.number = ++failure_count_;
  auto failure = recent_.emplace_back(std::make_shared<Failure>(std::move(given)));
  if (recent_.size() > kMostRecent) recent_.pop_front();
  anyone_.add(failure);
  for (auto& [_, queue] : queues_) queue.audience.add(failure);
  return failure;
}

std::string Ledger::tell(Queue& queue, const Spoiler& first) {
  std::string text = queue.audience.tell(first);
  if (!text.empty() && queue.audience.told_through() == failure_count_) anyone_.tell();
  return text;
}

// After a failure has been told, the same value in a new call is a new failure. Once its step has
// ended, the steps tell the two apart, and a launch from before the call may still come in.
void Ledger::note_call(const std::string& kind, const std::string& line) {
  std::lock_guard lock(mutex_);
  calls_.note(kind, line, step_);
  for (const auto& failure : recent_) {
    if (failure->kind != kind || failure->number > anyone_.told_through()) continue;
    failure->may_repeat &= failure->queue && failure->queue->steps >= failure->step;
  }
}

void Ledger::note_replay() {
  std::lock_guard lock(mutex_);
  for (const auto& failure : recent_)
    failure->may_repeat &= failure->number > anyone_.told_through();
}

}  // namespace xla_ext
