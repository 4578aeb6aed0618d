#include "server/steps/head/grid_network.h"

#include "server/steps/join.h"
#include "server/steps/resources.h"

namespace bevserve {

Grids SetUpGridNetwork(ProgramBuilder& program, const GridNetwork& network, const Grids& pooled) {
  // Volumes that are joined along their channels lie just as a batch of them does.
  const Buffer input =
      pooled.form == network.input ? pooled.buffer : SetUpJoin(program, {pooled}, network.input);
  const Grids output = Grids::Reserve(program, network.output, pooled.count);
  program.AddNetworkCall({.network = network.copies[program.resources().index].get(),
                          .role = "the grid network",
                          .rows = pooled.count,
                          .may_share = network.has_chosen_batch_sizes,
                          .inputs = {input},
                          .outputs = {output.buffer}});
  return output;
}

}  // namespace bevserve
