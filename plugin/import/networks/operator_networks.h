/* The kinds from which an operator makes attachment definitions. */
#pragma once

#include "plugin/import/source.h"

/* Call it once the definitions have been read, since one of those stands for the object that it came from. */
void import_operator_networks(struct import *import);
