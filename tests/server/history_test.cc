// The order of a sequence's turns, and which frames its history chooses. tests/e2e/test_history.py
// has the reasons for a reset, and the grids.
#include "server/steps/history/history.h"

#include <gmock/gmock.h>

#include <limits>

#include "kernels/status_macros.h"
#include "server/admission/sequence.h"
#include "server/model/model.h"
#include "tests/support/status.h"

namespace bevserve {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

constexpr int64_t kMillisecond = 1'000'000;
constexpr int64_t kMissing = -1;
constexpr int64_t kRoomForAll = 1'000'000;  // each frame takes 1

struct Chosen {
  std::vector<int64_t> positions;
  std::vector<WarningKind> warnings;
  int frames_to_rebuild = 0;
  double velocity_scale = 0;
};

Budget& AmpleBudget() {
  static Budget budget(kRoomForAll);
  return budget;
}

absl::StatusOr<Chosen> TryPass(History& history, const FrameFacts& facts,
                               Budget& budget = AmpleBudget()) {
  BEV_ASSIGN_OR_RETURN(const History::Choice choice, history.Choose(facts, budget));
  Chosen chosen{.velocity_scale = choice.velocity_scale};
  for (const auto& kept : choice.places)
    chosen.positions.push_back(kept ? kept->facts.position : kMissing);
  for (const Warning& warning : choice.warnings) chosen.warnings.push_back(warning.kind);
  chosen.frames_to_rebuild = history.Add(std::make_shared<KeptFrame>(facts), choice);
  return chosen;
}

Chosen Pass(History& history, int64_t position, int64_t milliseconds, bool key_frame = false) {
  return Must(TryPass(history, {position, milliseconds * kMillisecond, key_frame}));
}

TEST(HistoryTest, ConsecutiveHistoryWarnsForAsLongAsItReachesAcrossALostFrame) {
  History history({.frames = 2}, {});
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
  History history({.frames = 2, .spacing_seconds = 0.5}, {});
  for (int64_t i = 0; i < 40; ++i) {
    const Chosen chosen = Pass(history, i, 100 * i + i % 3 * 7);
    EXPECT_THAT(chosen.warnings, IsEmpty()) << i;
    EXPECT_LE(chosen.frames_to_rebuild, 12);
    if (i >= 10) {
      EXPECT_THAT(chosen.positions, ElementsAre(i - 5, i - 10));
    }
  }
}

TEST(HistoryTest, SpacedHistoryTakesTheOlderOfEqualsAndScalesVelocitiesByTheRealInterval) {
  History history({.frames = 1, .spacing_seconds = 0.5}, {});
  EXPECT_EQ(Pass(history, 0, 100).velocity_scale, 1);
  EXPECT_THAT(Pass(history, 1, 300).positions, ElementsAre(kMissing));
  const Chosen even = Pass(history, 2, 700);
  EXPECT_THAT(even.positions, ElementsAre(0));
  EXPECT_DOUBLE_EQ(even.velocity_scale, 0.5 / 0.6);
  const Chosen after_a_loss = Pass(history, 3, 1700);
  EXPECT_THAT(after_a_loss.positions, ElementsAre(2));
  EXPECT_THAT(after_a_loss.warnings, ElementsAre(WarningKind::kHistoryGap));
  EXPECT_DOUBLE_EQ(after_a_loss.velocity_scale, 0.5);
}

TEST(HistoryTest, KeyFramesAreCountedBackInTheStepsOfTrainingAndNotCorrected) {
  History history({.frames = 2, .spacing_seconds = 1, .key_frame_step = 2}, {});
  Chosen chosen;
  for (int64_t i = 0; const int64_t time : {1000, 1400, 2300, 9000, 9500, 10'300})
    chosen = Pass(history, i++, time, /*key_frame=*/true);
  EXPECT_THAT(chosen.positions, ElementsAre(3, 1));
  EXPECT_THAT(chosen.warnings, IsEmpty());
  EXPECT_EQ(chosen.velocity_scale, 1);
  EXPECT_THAT(TryPass(history, {6, 10'500 * kMillisecond, true}).status(),
              IsRefused("key_frame_step"));
}

TEST(HistoryTest, AFastRigKeepsABoundedNumberOfFramesAndReachesEveryPlace) {
  Budget budget(kRoomForAll);
  History history({.frames = 8, .spacing_seconds = 1}, {});
  Chosen chosen;
  const int64_t start = std::numeric_limits<int64_t>::min();
  for (int64_t i = 0; i <= 2000; ++i)
    chosen = Must(TryPass(history, {i, start + 5 * i * kMillisecond}, budget));
  EXPECT_NEAR(chosen.positions.back(), 400, 4);
  EXPECT_LE(budget.used(), 8 * 32 + 2);
  EXPECT_THAT(Must(TryPass(history, {2001, std::numeric_limits<int64_t>::max()}, budget)).warnings,
              ElementsAre(WarningKind::kHistoryReset));
}

TEST(HistoryTest, AFullBudgetRefusesANewcomerAndOnlyThinsAFastRigsFrames) {
  Budget budget(12);
  History first({.frames = 2, .spacing_seconds = 0.5}, {});
  History second({.frames = 2, .spacing_seconds = 0.5}, {});
  for (int64_t i = 0; i < 200; ++i) {
    const FrameFacts facts{i, 20 * i * kMillisecond};
    const Chosen chosen = Must(TryPass(first, facts, budget));
    EXPECT_TRUE(absl::IsResourceExhausted(TryPass(second, facts, budget).status()));
    EXPECT_THAT(chosen.warnings, IsEmpty()) << i;
    if (i >= 50) {
      EXPECT_NEAR(chosen.positions.back(), i - 50, 6);
    }
  }
}

TEST(HistoryTest, StampsThatAreMissingOrInAnotherUnitAreRefusedForAsLongAsTheyAre) {
  for (const int64_t period : {0, 100, 100'000, 1'000'000}) {
    History history({.frames = 1, .spacing_seconds = 0.5}, {});
    Pass(history, 0, 0);
    for (int64_t i = 1; i < 100; ++i)
      EXPECT_THAT(TryPass(history, {i, i * period}).status(), IsRefused("nanoseconds")) << period;
    EXPECT_THAT(Pass(history, 100, 500).positions, ElementsAre(0));
  }
}

TEST(HistoryTest, OneLongPauseResetsButARateThatIsTooLowIsRefused) {
  History history({.frames = 1, .spacing_seconds = 0.5}, {});
  Pass(history, 0, 1000);
  EXPECT_THAT(Pass(history, 1, 3000).warnings, ElementsAre(WarningKind::kHistoryReset));
  for (const int64_t i : {2, 3})
    EXPECT_THAT(TryPass(history, {i, (1000 + 2000 * i) * kMillisecond}).status(),
                IsRefused("2 s apart"));
  EXPECT_THAT(Pass(history, 4, 7500).warnings, ElementsAre(WarningKind::kHistoryReset));
  EXPECT_THAT(Pass(history, 5, 8000).positions, ElementsAre(4));
}

TEST(HistoryTest, AStereoFrameDependsOnWhatItsEarlierFrameWasMatchedWith) {
  History history({.frames = 1, .is_stereo = true}, {});
  for (int64_t i = 0; i < 3; ++i) Pass(history, i, 0);
  EXPECT_EQ(Pass(history, 3, 0).frames_to_rebuild, 2);
}

TEST(HistoryTest, AFrameThatWouldResetItChangesNothingIfItFails) {
  History history({.frames = 1}, {});
  Pass(history, 0, 900);
  EXPECT_TRUE(Must(history.Choose({1, 500 * kMillisecond}, AmpleBudget())).starts_afresh);
  EXPECT_THAT(Pass(history, 2, 1000).positions, ElementsAre(0));
}

std::shared_ptr<Sequence> NewSequence() {
  return std::make_shared<Sequence>(std::make_shared<const Model>(), Sender());
}

History& HistoryOf(const Turn& turn) {
  return turn.states().Get<History>(HistorySettings{.frames = 1}, Sender());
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
  Pass(HistoryOf(*sequence->NextTurn(false)), 0, 0);
  std::unique_ptr<Turn> before = sequence->NextTurn(false);
  sequence->NextTurn(/*reset=*/true);
  const std::unique_ptr<Turn> after = sequence->NextTurn(false);
  EXPECT_THAT(Pass(HistoryOf(*before), 1, 0).positions, ElementsAre(0));
  before.reset();
  EXPECT_THAT(Pass(HistoryOf(*after), 3, 0).positions, ElementsAre(kMissing));
}

}  // namespace
}  // namespace bevserve
