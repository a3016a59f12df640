// SPDX-License-Identifier: MIT
// Starts the page. The parts hear of each change in this order, and the address gives them their first state.
import { startLanes } from "./lanes.js";
import { startPainting } from "./paint.js";
import { startSearch } from "./search.js";
import { startDetails } from "./details.js";
import { startProfile } from "./profile.js";
import { startReport } from "./report.js";
import { showSummary } from "./summary.js";
import { startInput } from "./input.js";
import { startAddress } from "./address.js";

showSummary();
startReport();
startLanes();
startSearch();
startDetails();
startProfile();
startPainting();
startInput();
startAddress();
