/* Makes and narrows Kubernetes' nodeSelectorTerms. */
#pragma once

#include <jansson.h>

/* Each gives a new term: for the nodes with these labels, or those whose name is "In" or "NotIn" these. */
json_t *node_term_of_labels(const json_t *labels);
json_t *node_term_of_names(const char *operation, const json_t *names);

/* Has each of the terms ask for what that one does too, and takes that one over. An empty term matches no
 * node, and stays so. */
void node_terms_narrow(json_t *terms, json_t *further);
