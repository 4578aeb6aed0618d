#pragma once

#include <vector>

#include "server/model/model.h"
#include "server/model/offers.h"

namespace bevserve {

// Every input and every output that the model has. The outputs last as long as it does.
std::vector<InputOffer> InputsOf(const Model& model);
std::vector<const OutputOffer*> OutputsOf(const Model& model);

// What a call gets if it asks for nothing.
const OutputOffer& GridOffer();

}  // namespace bevserve
