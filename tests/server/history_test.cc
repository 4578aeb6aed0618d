// The order of a sequence's turns, and which frames its history chooses. tests/e2e/test_history.py
// has the reasons for a reset, and the grids.
#include "server/exec/history.h"

#include <gmock/gmock.h>

#include <limits>

#include "server/exec/sequence.h"
#include "server/model/model.h"

namespace bevserve {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

constexpr int64_t kMillisecond = 1'000'000;
constexpr int64_t kMissing = -1;

struct Chosen {
  std::vector<int64_t> positions;
  std::vector<WarningKind> warnings;
  int frames_to_rebuild = 0;
};

Chosen Pass(History& history, int64_t position, int64_t timestamp_ns) {
  const FrameFacts facts{.position = position, .timestamp_ns = timestamp_ns};
  const History::Choice choice = history.Choose(facts);
  Chosen chosen;
  for (const auto& kept : choice.places)
    chosen.positions.push_back(kept ? kept->facts.position : kMissing);
  for (const Warning& warning : choice.warnings) chosen.warnings.push_back(warning.kind);
  chosen.frames_to_rebuild = history.Add(std::make_shared<KeptFrame>(facts), choice);
  return chosen;
}

TEST(HistoryTest, ConsecutiveHistoryWarnsForAsLongAsItReachesAcrossALostFrame) {
  History history({.frames = 2});
  EXPECT_THAT(Pass(history, 0, 0).positions, ElementsAre(kMissing, kMissing));
  const Chosen after = Pass(history, 2, 0);
  EXPECT_THAT(after.positions, ElementsAre(0, kMissing));
  EXPECT_THAT(after.warnings, ElementsAre(WarningKind::kHistoryGap));
  EXPECT_THAT(Pass(history, 3, 0).warnings, ElementsAre(WarningKind::kHistoryGap));
  const Chosen clear = Pass(history, 4, 0);
  EXPECT_THAT(clear.positions, ElementsAre(3, 2));
  EXPECT_THAT(clear.warnings, IsEmpty());
  EXPECT_EQ(clear.frames_to_rebuild, 2);
}

TEST(HistoryTest, SpacedHistoryTakesEveryFifthFrameOfAJitteryRigAtTenHertz) {
  History history({.frames = 2, .spacing_seconds = 0.5});
  for (int64_t i = 0; i < 40; ++i) {
    const Chosen chosen = Pass(history, i, (100 * i + i % 3 * 7) * kMillisecond);
    EXPECT_THAT(chosen.warnings, IsEmpty()) << i;
    EXPECT_LE(chosen.frames_to_rebuild, 13);
    if (i >= 10) {
      EXPECT_THAT(chosen.positions, ElementsAre(i - 5, i - 10));
    }
  }
}

TEST(HistoryTest, SpacedHistoryTakesTheOlderOfEqualsAndWarnsOfAnEmptyPlace) {
  History history({.frames = 2, .spacing_seconds = 1});
  Pass(history, 0, 100 * kMillisecond);
  Pass(history, 1, 300 * kMillisecond);
  EXPECT_THAT(Pass(history, 2, 1200 * kMillisecond).positions, ElementsAre(0, kMissing));
  const Chosen late = Pass(history, 3, 3100 * kMillisecond);
  EXPECT_THAT(late.positions, ElementsAre(kMissing, 2));
  EXPECT_THAT(late.warnings, ElementsAre(WarningKind::kHistoryGap));
}

TEST(HistoryTest, KeepsNoMoreThanItsLimitAndTakesAnyTimestamps) {
  History history({.frames = 1, .spacing_seconds = 1});
  const int64_t start = std::numeric_limits<int64_t>::min();
  Chosen chosen;
  for (int64_t i = 0; i < 300; ++i) chosen = Pass(history, i, start + i);
  EXPECT_EQ(chosen.frames_to_rebuild, History::kMostKept);
  EXPECT_THAT(Pass(history, 300, std::numeric_limits<int64_t>::max()).positions,
              ElementsAre(kMissing));
}

TEST(HistoryTest, AStereoFrameDependsOnWhatItsEarlierFrameWasMatchedWith) {
  History history({.frames = 1, .is_stereo = true});
  for (int64_t i = 0; i < 3; ++i) Pass(history, i, 0);
  EXPECT_EQ(Pass(history, 3, 0).frames_to_rebuild, 2);
}

TEST(HistoryTest, AResetIsToldToTheFirstFrameThatSucceeds) {
  History history({.frames = 1});
  Pass(history, 0, 9);
  history.Choose({.position = 1, .timestamp_ns = 5});
  EXPECT_THAT(Pass(history, 2, 6).warnings, ElementsAre(WarningKind::kHistoryReset));
  EXPECT_THAT(Pass(history, 3, 7).warnings, IsEmpty());
}

std::shared_ptr<Sequence> NewSequence() {
  const Model model{.settings = {.history = HistorySettings{.frames = 1}}};
  return std::make_shared<Sequence>(std::make_shared<const Model>(model), Sender());
}

TEST(SequenceTest, ATurnIsDueOnceAllBeforeItHaveEndedInAnyOrder) {
  const auto sequence = NewSequence();
  std::vector<std::unique_ptr<Turn>> turns(4);
  for (std::unique_ptr<Turn>& turn : turns) turn = sequence->NextTurn(/*reset=*/false);
  std::vector<int> due;
  for (const int i : {3, 2, 0}) turns[i]->WhenDue([&due, i] { due.push_back(i); });
  turns[1].reset();
  EXPECT_THAT(due, ElementsAre(0));
  turns[0].reset();
  EXPECT_THAT(due, ElementsAre(0, 2));
  turns[2].reset();
  EXPECT_THAT(due, ElementsAre(0, 2, 3));
}

TEST(SequenceTest, AResetSparesEarlierFramesAndOutlivesItsOwn) {
  const auto sequence = NewSequence();
  Pass(sequence->NextTurn(false)->history(), 0, 0);
  std::unique_ptr<Turn> before = sequence->NextTurn(false);
  sequence->NextTurn(/*reset=*/true);
  const std::unique_ptr<Turn> after = sequence->NextTurn(false);
  EXPECT_THAT(Pass(before->history(), 1, 0).positions, ElementsAre(0));
  before.reset();
  EXPECT_THAT(Pass(after->history(), 3, 0).positions, ElementsAre(kMissing));
}

}  // namespace
}  // namespace bevserve
