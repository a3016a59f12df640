/* SPDX-License-Identifier: MIT */
/*
 * Keeps sibling threads apart where the trace has no fine clock.
 *
 * At a switch between two tasks whose events are clones of each other, the kernel swaps the events and leaves PT on, so
 * no TSC packet comes. MTC or CYC packets then tell when the switch was. Without them, the events are kept from being
 * clones: those of a task whose parent has one that is not inherited never are, and opening one on a task ends it.
 */
#pragma once

#include "ptd/source/hw/state.h"

/* Tells the user, if the event has no fine clock. */
void siblings_warn(struct hw *hw);

/* Returns an event that keeps the thread's future children apart for as long as it is open; negative if needless. */
int siblings_separate_children(struct hw *hw, pid_t tid);

/* For a new task, whose parent may have no such event. */
void siblings_separate(struct hw *hw, pid_t tid);
