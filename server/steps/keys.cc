#include "server/steps/keys.h"

#include <array>

#include "server/steps/boxes/step.h"
#include "server/steps/head/open.h"
#include "server/steps/history/keys.h"
#include "server/steps/maps/step.h"
#include "server/steps/tracks/step.h"

namespace bevserve {

std::span<const StepKey> StepKeys() {
  // Hashes depend on this order, so a new key goes last.
  static constexpr auto kKeys = std::to_array<StepKey>({
      {"head", ReadHead},
      {"boxes", ReadBoxes},
      {"grid_network", ReadGridNetwork},
      {"history", ReadHistory},
      {"maps", ReadMaps},
      {"tracks", ReadTracks},
  });
  return kKeys;
}

}  // namespace bevserve
